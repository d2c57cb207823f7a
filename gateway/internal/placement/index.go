package placement

import (
	"cmp"
	"hash/fnv"
	"slices"
	"time"

	"github.com/soukhq/souk/internal/wire"
)

// index finds the live hosts by name, by image and by run.
type index struct {
	// hosts are in order of name.
	hosts  []*host
	byName map[string]*host
	// hot has the hosts that hold each image, in order of their affinity to it.
	hot     map[string][]*host
	holders map[string][]*host
	// allSeenSince is no later than any host's last heartbeat.
	allSeenSince time.Time
}

func newIndex() index {
	return index{byName: map[string]*host{}, hot: map[string][]*host{}, holders: map[string][]*host{}}
}

// named adds the host if it is new.
func (x *index) named(name string) *host {
	h := x.byName[name]
	if h == nil {
		h = &host{Host: Host{Name: name}, seed: hash(name), runs: map[string]held{}, refused: map[string]wire.Refusal{}}
		i, _ := slices.BinarySearchFunc(x.hosts, name, func(other *host, name string) int { return cmp.Compare(other.Name, name) })
		x.hosts, x.byName[name] = slices.Insert(x.hosts, i, h), h
	}
	return h
}

// forgetSilent looks at the hosts only when one of them could be due.
func (x *index) forgetSilent() {
	now := time.Now()
	if now.Sub(x.allSeenSince) <= silence {
		return
	}
	x.allSeenSince = now
	x.hosts = slices.DeleteFunc(x.hosts, func(h *host) bool {
		if now.Sub(h.SeenAt) <= silence {
			if h.SeenAt.Before(x.allSeenSince) {
				x.allSeenSince = h.SeenAt
			}
			return false
		}
		for id := range h.runs {
			x.release(h, id)
		}
		x.setImages(h, nil)
		delete(x.byName, h.Name)
		return true
	})
}

func (x *index) hold(h *host, id string, run held) {
	if _, holds := h.runs[id]; !holds {
		x.holders[id] = append(x.holders[id], h)
	}
	h.runs[id] = run
}

func (x *index) release(h *host, id string) {
	delete(h.runs, id)
	remove(x.holders, id, h)
}

// setImages takes a sorted list.
func (x *index) setImages(h *host, images []string) {
	if slices.Equal(h.Images, images) {
		return
	}
	for _, image := range h.Images {
		if _, kept := slices.BinarySearch(images, image); !kept {
			remove(x.hot, image, h)
		}
	}
	for _, image := range images {
		if _, had := slices.BinarySearch(h.Images, image); !had {
			seed := hash(image)
			i, _ := slices.BinarySearchFunc(x.hot[image], h, func(a, b *host) int { return cmp.Compare(a.affinity(seed), b.affinity(seed)) })
			x.hot[image] = slices.Insert(x.hot[image], i, h)
		}
	}
	h.Images = images
}

func remove(lists map[string][]*host, key string, h *host) {
	if lists[key] = slices.DeleteFunc(lists[key], func(other *host) bool { return other == h }); len(lists[key]) == 0 {
		delete(lists, key)
	}
}

// affinity ranks the hosts for the image of a hash. It is the same on every gateway, so that an image's runs
// meet on the same few hosts, and share their fetch and their ready forks. The mixing is SplitMix64's.
func (h *host) affinity(image uint64) uint64 {
	z := h.seed + image*0x9e3779b97f4a7c15
	z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
	z = (z ^ z>>27) * 0x94d049bb133111eb
	return z ^ z>>31
}

func hash(text string) uint64 {
	sum := fnv.New64a()
	sum.Write([]byte(text))
	return sum.Sum64()
}
