package console

import (
	"cmp"
	"net/url"
	"strings"

	souk "github.com/soukhq/souk/sdk/go"
)

type schedulesPage struct {
	Schedules []souk.Schedule
	Installs  []souk.Install
}

func (v *visit) schedules() (err error) {
	var p schedulesPage
	if p.Schedules, err = every(v.api.Schedules(v.ctx)); err != nil {
		return err
	}
	if p.Installs, err = every(v.api.Installs(v.ctx)); err != nil {
		return err
	}
	return v.render("schedules", "Schedules", p)
}

func (v *visit) createSchedule() error {
	typed := func(name string) string { return strings.TrimSpace(v.field(name)) }
	input, err := parseJSON("the input", cmp.Or(typed("input"), "{}"))
	if err != nil {
		return v.again(err, v.schedules)
	}
	created, err := v.api.CreateSchedule(v.ctx, souk.ScheduleRequest{Listing: typed("listing"), Cron: typed("cron"), Timezone: typed("timezone"), User: typed("user"), Input: input})
	if err != nil {
		return v.again(err, v.schedules)
	}
	return v.done(root+"schedules/"+created.ID, "saved")
}

func (v *visit) schedule() error {
	found, err := v.api.Schedule(v.ctx, v.request.PathValue("id"))
	if err != nil {
		return err
	}
	return v.render("schedule", "A schedule of "+found.Listing, found)
}

func (v *visit) pauseSchedule() error {
	set := v.api.PauseSchedule
	if v.field("resume") != "" {
		set = v.api.ResumeSchedule
	}
	changed, err := set(v.ctx, v.request.PathValue("id"))
	if err != nil {
		return err
	}
	return v.done(root+"schedules/"+changed.ID, "saved")
}

func (v *visit) confirmScheduleDeletion() error {
	found, err := v.api.Schedule(v.ctx, v.request.PathValue("id"))
	if err != nil {
		return err
	}
	return v.ask(question{
		Verb: "Delete", Subject: "the schedule of " + found.Listing, Back: root + "schedules/" + url.PathEscape(found.ID),
		Effects: []string{"It will not fire again, and its input is forgotten.", "Its runs stay, and one that is going goes on."},
	})
}

func (v *visit) deleteSchedule() error {
	if err := v.api.DeleteSchedule(v.ctx, v.request.PathValue("id")); err != nil {
		return err
	}
	return v.done(root+"schedules", "unscheduled")
}
