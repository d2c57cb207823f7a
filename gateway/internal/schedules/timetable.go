package schedules

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
	_ "time/tzdata" // for hosts that have no zone files

	"github.com/robfig/cron/v3"
)

// Timetable is a cron expression in a time zone.
type Timetable struct {
	spec *cron.SpecSchedule
	zone *time.Location
}

// zoneName leaves out the files, such as localtime, that mean something else on each host.
var zoneName = regexp.MustCompile(`^[A-Z][A-Za-z0-9_+/-]{1,63}$`)

// ParseTimetable takes cron's five fields or a word such as @daily, and an IANA zone.
func ParseTimetable(expression, timezone string) (Timetable, error) {
	zone, err := time.LoadLocation(timezone)
	if err != nil || timezone == "Local" || !zoneName.MatchString(timezone) {
		return Timetable{}, fmt.Errorf("timezone: %.80q is not a time zone, such as Europe/Paris or UTC", timezone)
	}
	spec, err := parseCron(expression)
	if err != nil {
		return Timetable{}, fmt.Errorf("cron: %.200q is refused: %.300s", expression, err.Error())
	}
	return Timetable{spec, zone}, nil
}

func parseCron(expression string) (*cron.SpecSchedule, error) {
	switch {
	case len(expression) > 200:
		return nil, errors.New("it is over 200 bytes")
	case strings.Contains(expression, "="):
		return nil, errors.New("give the time zone apart from it")
	case strings.HasPrefix(expression, "@every"):
		return nil, errors.New("write an interval as fields, such as */5 * * * *")
	case !strings.HasPrefix(expression, "@") && len(strings.Fields(expression)) != 5:
		return nil, errors.New("it takes five fields (minute, hour, day, month, weekday), and so fires at most once a minute")
	}
	parsed, err := cron.ParseStandard(expression)
	if err != nil {
		return nil, err
	}
	spec, ok := parsed.(*cron.SpecSchedule)
	if !ok || spec.Next(time.Date(2024, 1, 1, 0, 0, 0, 0, time.UTC)).IsZero() {
		return nil, errors.New("no such date exists")
	}
	return spec, nil
}

// Next returns the first firing after a time.
//
// When the clocks change, the library drops a time that is skipped and doubles one that is repeated. That suits only
// what fires in every hour. For the rest it is given the wall clock as if it were UTC, which never changes.
func (t Timetable) Next(after time.Time) time.Time {
	const everyHour = 1<<24 - 1
	if t.spec.Hour&everyHour == everyHour {
		return t.spec.Next(after.In(t.zone)).UTC()
	}
	wall := after.UTC().Add(t.offset(after))
	for {
		if wall = t.spec.Next(wall); wall.IsZero() {
			return wall
		}
		if next := t.reaches(wall); next.After(after) {
			return next
		}
	}
}

// reaches returns the first moment at which the zone's clocks show a time, or jump past it.
func (t Timetable) reaches(wall time.Time) time.Time {
	const day = 24 * time.Hour
	before, after := t.offset(wall.Add(-day)), t.offset(wall.Add(day))
	for _, offset := range []time.Duration{before, after} {
		if moment := wall.Add(-offset); t.offset(moment) == offset {
			return moment
		}
	}
	jump, _ := wall.Add(-before).In(t.zone).ZoneBounds()
	return jump.UTC()
}

func (t Timetable) offset(moment time.Time) time.Duration {
	_, seconds := moment.In(t.zone).Zone()
	return time.Duration(seconds) * time.Second
}

// between counts the firings after one time and up to another, as far as 1000.
func (t Timetable) between(after, until time.Time) (n int) {
	for next := t.Next(after); n < 1000 && !next.IsZero() && !next.After(until); next = t.Next(next) {
		n++
	}
	return n
}
