package text

import "testing"

func TestRevealLeavesNothingUnseen(t *testing.T) {
	for given, want := range map[string]string{
		"pay Zoë 5 €\n\t日本":          "pay Zoë 5 €\n\t日本",
		"a\u200bb\u202ec\u00a0d\r\n": "a<U+200B>b<U+202E>c<U+00A0>d<U+000D>\n",
		"\U000e0041\ufe0f\u3164":     "<U+E0041><U+FE0F><U+3164>",
		"\x1b[2K\u00ad\u2800\ue000":  "<U+001B>[2K<U+00AD><U+2800><U+E000>",
	} {
		if got := Reveal(given); got != want {
			t.Errorf("%+q: got %+q, want %+q", given, got, want)
		}
	}
}
