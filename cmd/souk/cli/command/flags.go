package command

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	souk "github.com/soukhq/souk/sdk/go"
)

func AddRunFilterFlags(cmd *cobra.Command, filter *souk.RunFilter) {
	flags := cmd.Flags()
	flags.StringVar(&filter.Listing, "listing", "", "only runs of this `LISTING`")
	flags.StringVar(&filter.Version, "version", "", "only runs of this `VERSION`")
	flags.StringVar(&filter.Publisher, "publisher", "", "only runs of this `ACCOUNT`'s listings")
	flags.StringVar(&filter.Tenant, "tenant", "", "only runs that this `ACCOUNT` invoked")
	flags.StringVar(&filter.Trust, "trust", "", "only runs whose record has this `TRUST`; every run's is none")
	flags.StringVar((*string)(&filter.Status), "status", "", "only runs with this `STATUS`")
	flags.StringVar((*string)(&filter.Verdict), "verdict", "", "only runs with this `VERDICT`: clean or suspicious")
	flags.StringVar(&filter.Host, "host", "", "only runs on this `HOST`")
	AddMetadataFlag(cmd, &filter.Metadata, "only your runs that were invoked with this `KEY=VALUE`")
	flags.BoolVar(&filter.Shared, "shared", false, "only runs that their tenants have shared")
	flags.Var(Moment{Time: &filter.Since}, "since", "only runs accepted at or after this `TIME`: "+MomentForms)
	flags.Var(Moment{Time: &filter.Until}, "until", "only runs accepted before this `TIME`")
}

// AddMetadataFlag adds --metadata, whose values may hold commas and quotes.
func AddMetadataFlag(cmd *cobra.Command, metadata *map[string]string, usage string) {
	cmd.Flags().Func("metadata", usage+"; repeat it for more", func(pair string) error {
		key, value, paired := strings.Cut(pair, "=")
		if _, repeated := (*metadata)[key]; repeated || !paired {
			return errors.New("it takes KEY=VALUE, with each key once")
		}
		if *metadata == nil {
			*metadata = map[string]string{}
		}
		(*metadata)[key] = value
		return nil
	})
}

const MomentForms = "2030-01-31 (UTC), 2030-01-31T09:00:00Z, or an age such as 90m or 7d"

// Moment is a flag that holds a time.
type Moment struct{ Time *time.Time }

func (m Moment) Set(value string) error {
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if t, err := time.Parse(layout, value); err == nil {
			*m.Time = t
			return nil
		}
	}
	if number, ok := strings.CutSuffix(value, "d"); ok {
		if days, err := strconv.ParseUint(number, 10, 16); err == nil {
			*m.Time = time.Now().AddDate(0, 0, -int(days))
			return nil
		}
	}
	age, err := time.ParseDuration(value)
	if err != nil || age < 0 {
		return errors.New("a time is " + MomentForms)
	}
	*m.Time = time.Now().Add(-age)
	return nil
}

func (m Moment) String() string { return "" }
func (m Moment) Type() string   { return "time" }

func AddConfigFlag(cmd *cobra.Command, path *string) {
	cmd.Flags().StringVar(path, "config", "", "the operator's YAML `FILE`: tools, connections, models and more")
}
