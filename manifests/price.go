package manifests

import (
	"go.yaml.in/yaml/v3"

	souk "github.com/soukhq/souk/sdk/go"
)

// Micros is money, in millionths of the operator's currency.
type Micros = souk.Micros

// ParseMicros reads an amount such as "0.0025" exactly, as a manifest's price is read.
func ParseMicros(amount string) (Micros, error) { return souk.ParseMicros(amount) }

// maxPrice is 10,000 of the currency. It keeps any sum of prices far from overflow.
const maxPrice souk.Micros = 10_000_000_000

// money reads the digits as they were written, never through a float.
func (d *decoder) money(node *yaml.Node, name string) souk.Micros {
	written, ok := d.scalar(node, name)
	if !ok {
		return 0
	}
	price, err := souk.ParseMicros(written)
	if err != nil {
		d.Fail(node, "%s: %v", name, err)
	} else if price > maxPrice {
		d.Fail(node, "%s must be at most %s", name, maxPrice)
	}
	return price
}

// price lists the price for Diff, to which a rise is a widening.
func (m *Manifest) price() []amount { return []amount{{"price", m.Price.String(), int64(m.Price)}} }
