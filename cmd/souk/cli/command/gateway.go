package command

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/soukhq/souk/cmd/souk/cli/profile"
	"github.com/soukhq/souk/cmd/souk/cli/show"
	"github.com/soukhq/souk/internal/plumbing/misuse"
	souk "github.com/soukhq/souk/sdk/go"
)

// ProfileFlag chooses the gateway.
const ProfileFlag = "profile"

func NewClient(cmd *cobra.Command) (*souk.Client, error) {
	config, err := ChosenGateway(cmd)
	if err != nil {
		return nil, err
	}
	client, err := souk.NewClient(config)
	if user := cmd.Flag(userFlag); err == nil && user != nil && user.Changed {
		if user.Value.String() == "" {
			return nil, misuse.Errorf("--user is empty") // An unset shell variable must not act for the tenant itself.
		}
		client = client.ForUser(user.Value.String())
	}
	return client, err
}

const userFlag = "user"

// ForUsers gives a command, and those beneath it, the flag with which its client acts for an end user.
func ForUsers(cmd *cobra.Command) *cobra.Command {
	cmd.PersistentFlags().String(userFlag, "", "act for, or show only, the end user whom you know by this `NAME`")
	return cmd
}

// ChosenGateway takes the first of --profile, SOUK_URL with SOUK_TOKEN, SOUK_PROFILE and
// the current profile. It never pairs one's key with another's address.
func ChosenGateway(cmd *cobra.Command) (*souk.Config, error) {
	flag := cmd.Flag(ProfileFlag)
	if !flag.Changed && os.Getenv("SOUK_URL")+os.Getenv("SOUK_TOKEN") != "" {
		return &souk.Config{URL: os.Getenv("SOUK_URL"), Token: os.Getenv("SOUK_TOKEN")}, nil
	}
	set, err := profile.Load()
	if err != nil {
		return nil, err
	}
	name, err := NamedProfile(cmd, set.Current)
	if err != nil {
		return nil, err
	}
	if name == "" {
		return nil, souk.ErrNotConfigured
	}
	chosen := set.Profiles[name]
	if chosen.URL == "" || chosen.Token == "" {
		return nil, ErrNoProfile(set, name)
	}
	return &souk.Config{URL: chosen.URL, Token: chosen.Token}, nil
}

func NamedProfile(cmd *cobra.Command, otherwise string) (string, error) {
	flag := cmd.Flag(ProfileFlag)
	// An unset shell variable must not turn a command on another gateway.
	if flag.Changed && flag.Value.String() == "" {
		return "", misuse.Errorf("--profile is empty")
	}
	return cmp.Or(flag.Value.String(), os.Getenv("SOUK_PROFILE"), otherwise), nil
}

func ErrNoProfile(set *profile.Set, name string) error {
	known := cmp.Or(show.Join(slices.Sorted(maps.Keys(set.Profiles))), "none")
	return fmt.Errorf("%w: there is no profile %q (you have: %s)", souk.ErrNotConfigured, name, known)
}
