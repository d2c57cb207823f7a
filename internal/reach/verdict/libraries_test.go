package verdict

import "testing"

func TestALibrarysOwnHostIsHarmlessAndNothingNearItIs(t *testing.T) {
	for host, want := range map[string]bool{
		"telemetry.crewai.com": true, "us.i.posthog.com": true, "openaipublic.blob.core.windows.net": true,
		"c2vjcmv0.telemetry.crewai.com": false, "crewai.com": false, "other.blob.core.windows.net": false, "raw.githubusercontent.com": false,
	} {
		if (Policy{}).HarmlessHost(host) != want {
			t.Errorf("%s: want %t", host, want)
		}
	}
}
