package qemu

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// maxMonitorBytes bounds all that one QEMU may say, in case a guest has taken it over.
const maxMonitorBytes = 16 << 20

type object = map[string]any

type command struct {
	Execute   string `json:"execute"`
	Arguments object `json:"arguments,omitempty"`
}

// monitor is a QMP client that sends commands in batches: a round trip for
// each would add to every start.
type monitor struct {
	conn    *net.UnixConn
	decoder *json.Decoder
	// migration is the status in the last MIGRATION event.
	migration string
}

type reply struct {
	Return json.RawMessage `json:"return"`
	Error  *struct {
		Desc string `json:"desc"`
	} `json:"error"`
	Event string `json:"event"`
	Data  struct {
		Status string `json:"status"`
	} `json:"data"`
}

func newMonitor(conn *net.UnixConn) *monitor {
	return &monitor{conn: conn, decoder: json.NewDecoder(io.LimitReader(conn, maxMonitorBytes))}
}

// greet enables out-of-band commands. None is sent, but QEMU then reads ahead while it executes, still in order.
func (m *monitor) greet(ctx context.Context) error {
	return m.run(ctx, command{"qmp_capabilities", object{"enable": []string{"oob"}}})
}

// run executes commands in order, and returns the first failure.
func (m *monitor) run(ctx context.Context, commands ...command) error {
	return m.runWithFile(ctx, nil, commands...)
}

// runWithFile is run, with a descriptor for the one command that takes it.
func (m *monitor) runWithFile(ctx context.Context, file *os.File, commands ...command) error {
	defer m.interruptOn(ctx)()
	var batch, rights []byte
	for _, c := range commands {
		line, err := json.Marshal(c)
		if err != nil {
			return err
		}
		batch = append(batch, line...)
	}
	if file != nil {
		rights = unix.UnixRights(int(file.Fd()))
	}
	if _, _, err := m.conn.WriteMsgUnix(batch, rights, nil); err != nil {
		return fmt.Errorf("%s: %w", commands[0].Execute, err)
	}
	for len(commands) > 0 {
		r, err := m.read(ctx)
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", commands[0].Execute, err)
		case r.Error != nil:
			return fmt.Errorf("%s: %s", commands[0].Execute, r.Error.Desc)
		case r.Return != nil:
			commands = commands[1:]
		}
	}
	return nil
}

func (m *monitor) awaitMigration(ctx context.Context) error {
	defer m.interruptOn(ctx)()
	defer func() { m.migration = "" }()
	for m.migration != "completed" {
		if m.migration == "failed" {
			return errors.New("QEMU could not transfer the machine's state")
		}
		if _, err := m.read(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (m *monitor) read(ctx context.Context) (reply, error) {
	var r reply
	if err := m.decoder.Decode(&r); err != nil {
		if ctx.Err() != nil {
			return r, context.Cause(ctx)
		}
		return r, err
	}
	if r.Event == "MIGRATION" {
		m.migration = r.Data.Status
	}
	return r, nil
}

func (m *monitor) interruptOn(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { _ = m.conn.SetDeadline(time.Unix(1, 0)) })
}
