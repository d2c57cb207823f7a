package cluster

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	natsd "github.com/nats-io/nats-server/v2/server"

	"github.com/soukhq/souk/cmd/souk/provision"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/wire"
)

// natsCommand, as a program's first argument, makes it a NATS server.
const natsCommand = "nats-server"

// ServeNATSIfAsked must come first in the main, or TestMain, of a program that
// starts a cluster. The NATS server is already linked in, so a cluster runs a
// second copy of its own program rather than needing one more installed.
func ServeNATSIfAsked() {
	if len(os.Args) != 3 || os.Args[1] != natsCommand {
		return
	}
	if err := serveNATS(os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func serveNATS(configFile string) error {
	options, err := natsd.ProcessConfigFile(configFile)
	if err != nil {
		return err
	}
	options.Logtime = true
	s, err := natsd.NewServer(options)
	if err != nil {
		return err
	}
	s.ConfigureLogger()
	s.Start()
	s.WaitForShutdown()
	return nil
}

func (c *Cluster) startNATS(ctx context.Context) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cfg, err := c.Config(provision.GatewayDir)
	if err != nil {
		return err
	}
	c.NATS = c.process("nats", syscall.SIGINT, func() *exec.Cmd {
		cmd := exec.Command(self, natsCommand, provision.NATSConfigFile(0))
		// Where an earlier release's configuration has it store streams.
		cmd.Dir, cmd.Env = filepath.Join(c.FleetDir, provision.NATSDir), append(os.Environ(), "TMPDIR="+c.data.Path("."))
		return cmd
	})
	c.NATS.Ready = func(context.Context) error {
		conn, err := bus.Connect(cfg.NATS, wire.GatewayInbox, slog.New(slog.DiscardHandler))
		if err == nil {
			conn.Close()
		}
		return err
	}
	return c.NATS.Start(ctx)
}
