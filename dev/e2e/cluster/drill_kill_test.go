package cluster_test

import (
	"bytes"
	"context"
	"strings"
	"time"

	"github.com/soukhq/souk/dev/cluster"
	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/dev/testenv/daemon"
	"github.com/soukhq/souk/internal/bundle"
	souk "github.com/soukhq/souk/sdk/go"
)

// A runStage brings a new run to one point in its life. proceed lets it go on.
type runStage struct {
	name  string
	reach func(d *drill, input *task) (run *souk.Run, proceed func())
}

var runStages = []runStage{
	{"is queued", (*drill).queueBehindSleepers},
	{"starts", func(d *drill, input *task) (*souk.Run, func()) {
		run := d.start(d.t, *input)
		d.jitter(100 * time.Millisecond)
		return run, func() {}
	}},
	{"calls a tool", func(d *drill, input *task) (*souk.Run, func()) { return d.hold(d.t, *input) }},
	{"works", func(d *drill, input *task) (*souk.Run, func()) {
		input.Sleep = 2
		run, release := d.hold(d.t, *input)
		release()
		d.jitter(time.Second)
		return run, release
	}},
	{"ends", func(d *drill, input *task) (*souk.Run, func()) {
		run, release := d.hold(d.t, *input)
		release()
		d.jitter(50 * time.Millisecond)
		return run, release
	}},
}

var buildSteps = []string{"install", "snapshot", "selftest"}

func (d *drill) queueBehindSleepers(input *task) (*souk.Run, func()) {
	sleepers := map[task]*souk.Run{}
	for range len(d.Invokers) * slots {
		sleeper := task{Entry: newTask().Entry, Sleep: 5}
		sleepers[sleeper] = d.start(d.t, sleeper)
	}
	run := d.start(d.t, *input)
	if status := must(d.clients[0].Run(d.t.Context(), run.ID)).Status; status != souk.StatusQueued {
		d.t.Fatalf("with every slot taken, a run is %s", status)
	}
	return run, func() {
		for sleeper, run := range sleepers {
			d.await(sleeper, run)
		}
	}
}

// kill ends a role's processes, and returns what starts them again. An invoker is host, if that is known.
func (d *drill) kill(role, host string) (revive func()) {
	victims := []*cluster.Role{d.Builder}
	switch role {
	case "gateways":
		victims = d.Gateways
	case "invoker":
		victims = d.Invokers
		if host != "" {
			victim, _ := d.invokers(host)
			victims = []*cluster.Role{victim}
		}
		for _, victim := range victims {
			d.excuse(souk.StatusLost, victim.Name)
		}
	}
	for _, victim := range victims {
		victim.Kill()
	}
	return func() {
		d.jitter(time.Second)
		for _, victim := range victims {
			restart(d.t, victim.Process)
		}
	}
}

func (d *drill) killDuringRun(role string, stage runStage) {
	input := newTask()
	run, proceed := stage.reach(d, &input)
	revive := d.kill(role, run.Host)
	if role == "builder" {
		defer revive() // No run needs it, and on a slow host it restarts too late for a call that waits.
	} else {
		revive()
	}
	proceed()
	ended := d.await(input, run)
	switch {
	case role == "invoker" && stage.name == "is queued" && ended.Status != souk.StatusSucceeded:
		d.t.Errorf("a queued run did not survive its host: %+v", ended)
	case role == "invoker" && stage.name == "calls a tool" && ended.Status != souk.StatusLost:
		d.t.Errorf("a run whose host died is %+v", ended)
	}
}

func (d *drill) killDuringBuild(role, step string) {
	name := "survivor-" + strings.ToLower(newTask().Entry[:8])
	var packed bytes.Buffer
	must(bundle.Pack(&packed, clerk(name).Folder(d.t)))
	killed := false
	patient := must(souk.NewClient(&souk.Config{URL: d.Gateways[1].URL, Token: d.Token}))
	build, err := patient.Deploy(harness.Context(d.t), bytes.NewReader(packed.Bytes()), int64(packed.Len()), &souk.DeployOptions{
		OnEvent: func(event souk.BuildEvent) {
			if !killed && event.Step == step {
				killed = true
				d.kill(role, "")()
				d.load.awaitProgress(d.t)
				d.load.stop() // It would only slow the rest of the build.
			}
		},
	})
	if err != nil || !killed {
		d.t.Fatalf("the %s was killed: %t; the build ended with %v", role, killed, err)
	}
	d.invoke(d.t, d.clients[0], build.Listing, newTask())
}

// interrupt takes a service away while a run waits on its tool, which must still succeed.
func (d *drill) interrupt(name string, kill bool) {
	input := newTask()
	run, release := d.hold(d.t, input)
	bringBack := d.takeAway(name, kill)
	release()
	d.jitter(2 * time.Second)
	bringBack()
	d.await(input, run)
}

func (d *drill) takeAway(name string, kill bool) (bringBack func()) {
	service := map[string]*daemon.Process{"postgres": d.Postgres, "nats": d.NATS, "minio": d.MinIO}[name]
	if !kill {
		must(0, service.Stop())
	}
	service.Kill()
	return func() {
		// A killed PostgreSQL will not start until its last child has noticed.
		harness.Eventually(d.t, time.Minute, func() error {
			ctx, cancel := context.WithTimeout(d.t.Context(), time.Minute)
			defer cancel()
			if err := service.Start(ctx); err != nil {
				service.Kill()
				return err
			}
			return nil
		})
	}
}
