package schedules

import (
	"strings"
	"testing"
	"time"
)

func TestFiringsAcrossAChangeOfTheClocks(t *testing.T) {
	for _, c := range []struct{ what, cron, zone, after, want string }{
		{"a skipped time fires at the jump", "30 2 * * *", "America/New_York", "2027-03-13T12:00:00Z", "14 03:00 -04, 15 02:30 -04"},
		{"several skipped times fire once", "0,30 2,3 * * *", "America/New_York", "2027-03-13T12:00:00Z", "14 03:00 -04, 14 03:30 -04, 15 02:00 -04"},
		{"a repeated time fires the first time", "30 1 * * *", "America/New_York", "2027-11-06T12:00:00Z", "07 01:30 -04, 08 01:30 -05"},
		{"even if asked between the two", "30 1 * * *", "America/New_York", "2027-11-07T06:10:00Z", "08 01:30 -05"},
		{"east of Greenwich too", "30 2 * * *", "Europe/Paris", "2027-10-30T12:00:00Z", "31 02:30 +02, 01 02:30 +01"},
		{"every hour has both of a repeated one", "30 * * * *", "America/New_York", "2027-11-07T05:00:00Z", "07 01:30 -04, 07 01:30 -05, 07 02:30 -05"},
		{"and none for a skipped one", "@hourly", "America/New_York", "2027-03-14T05:30:00Z", "14 01:00 -05, 14 03:00 -04"},
		{"a day with no midnight", "@daily", "America/Santiago", "2024-09-07T12:00:00Z", "08 01:00 -03, 09 00:00 -03"},
		{"a jump of half an hour", "15 2 * * *", "Australia/Lord_Howe", "2024-10-05T00:00:00Z", "06 02:30 +11, 07 02:15 +11"},
		{"weekdays keep their hour", "0 9 * * mon-fri", "Europe/Paris", "2027-03-25T12:00:00Z", "26 09:00 +01, 29 09:00 +02"},
	} {
		timetable, err := ParseTimetable(c.cron, c.zone)
		if err != nil {
			t.Fatal(err)
		}
		next, _ := time.Parse(time.RFC3339, c.after)
		var got []string
		for range strings.SplitSeq(c.want, ", ") {
			next = timetable.Next(next)
			got = append(got, next.In(timetable.zone).Format("02 15:04 -07"))
		}
		if strings.Join(got, ", ") != c.want {
			t.Errorf("%s: got %s, want %s", c.what, got, c.want)
		}
	}
}

func TestWhatIsNoTimetable(t *testing.T) {
	for expression, want := range map[string]string{
		"": "five fields", "* * * * * *": "once a minute", "@every 1s": "as fields", "TZ=UTC": "time zone apart", "0 0 30 2 *": "no such date",
		"61 * * * *": "above maximum", "@sometimes": "unrecognized", "*/0 * * * *": "positive", ", * * * *": "no such date",
	} {
		if _, err := ParseTimetable(expression, "UTC"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", expression, err, want)
		}
	}
	for _, zone := range []string{"", "Local", "localtime", "Mars/Olympus", "../etc/passwd"} {
		if _, err := ParseTimetable("@daily", zone); err == nil {
			t.Errorf("the zone %q is accepted", zone)
		}
	}
}
