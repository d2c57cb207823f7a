package provision

import (
	"crypto/x509"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/soukhq/souk/internal/wire"
)

const (
	natsRoutePort = "6222"
	natsUsersFile = "users.conf"
)

// NATSConfigFile names the configuration of the server at Spec.NATS[i].
func NATSConfigFile(i int) string { return fmt.Sprintf("server-%d.conf", i+1) }

func (g *generator) addNATS() error {
	files := g.member(NATSDir)
	files[natsUsersFile] = []byte(g.natsUsersConfig())
	for i := range g.spec.NATS {
		files[NATSConfigFile(i)] = []byte(natsServerConfig(g.spec, i, g.RoutePassword))
	}
	id := serverOf("nats", hostsOf(g.spec.NATS...))
	id.uses = append(id.uses, x509.ExtKeyUsageClientAuth) // servers dial each other
	return g.certify(NATSDir, certFile, keyFile, id)
}

// natsUser is the holder of a client certificate, and all that it may do.
type natsUser struct {
	name               string
	publish, subscribe []string
}

// machineSubjects are those of evidence, waits and suspended machines.
func machineSubjects(host string) (fromHost, toHost []string) {
	fromHost, toHost = wire.ForensicsSubjects(host)
	moreFrom, moreTo := wire.SuspensionSubjects(host)
	return append(fromHost, moreFrom...), append(toHost, moreTo...)
}

func gatewayUser(name string) natsUser {
	fromHost, toHost := machineSubjects(wire.Any)
	return natsUser{
		name: name,
		publish: append(toHost,
			wire.Offers.Subject(wire.Any), wire.Cancels.Subject(wire.Any), wire.Revokes.Subject(wire.Any),
			wire.Progresses.Subject(wire.Any), wire.RollCalls.Subject(wire.Any),
		),
		subscribe: append(fromHost,
			wire.Heartbeats.Subject(wire.Any), wire.Claims.Subject(wire.Any),
			wire.Events.Subject(wire.Any), wire.Credentials.Subject(wire.Any), wire.Fundings.Subject(wire.Any), wire.Shares.Subject(wire.Any),
			wire.BuildProgresses.Subject(wire.Any), wire.BuildResults.Subject(wire.Any), wire.RegistryCredentials.Subject(wire.Any),
			wire.Progresses.Subject(wire.Any), wire.LiveEvents(wire.Any).Subject(wire.Any), wire.GatewayInbox+".>",
		),
	}
}

func builderUser(name string) natsUser {
	return natsUser{
		name: name,
		publish: []string{
			wire.BuildProgresses.Subject(wire.Any), wire.BuildResults.Subject(wire.Any), wire.RegistryCredentials.Subject(wire.Any),
		},
		subscribe: []string{wire.BuilderInbox + ".>"},
	}
}

// invokerUser may speak under its own name only, which is how a gateway knows
// who asks for a credential, and hears only what is meant for it.
func invokerUser(name, host string) natsUser {
	fromHost, toHost := machineSubjects(host)
	return natsUser{
		name: name,
		publish: append(fromHost,
			wire.Heartbeats.Subject(host), wire.Claims.Subject(host), wire.Events.Subject(host), wire.Credentials.Subject(host), wire.Fundings.Subject(host), wire.Shares.Subject(host),
			wire.LiveEvents(wire.Any).Subject(host),
		),
		subscribe: append(toHost,
			wire.Offers.Subject(host), wire.Cancels.Subject(host), wire.Revokes.Subject(host),
			wire.RollCalls.Subject(wire.RollCallKey), wire.HostInbox(host)+".>",
		),
	}
}

// natsUsersConfig is the part of the servers' configuration that changes with the hosts.
func (g *generator) natsUsersConfig() string {
	users := []natsUser{gatewayUser(g.Gateway.User), builderUser(g.Builder.User)}
	for _, host := range g.spec.Hosts {
		users = append(users, invokerUser(g.Hosts[host].User, host))
	}
	var b strings.Builder
	b.WriteString("# Written by `souk fleet generate`. Each user is the subject of a client certificate.\nauthorization {\n  users: [\n")
	for _, user := range users {
		fmt.Fprintf(&b, `    {
      user: "CN=%s"
      permissions {
        publish: %s
        subscribe: %s
        allow_responses: {max: 1, expires: "2m"}
      }
    }
`, user.name, natsList(user.publish), natsList(user.subscribe))
	}
	b.WriteString("  ]\n}\n")
	return b.String()
}

// natsServerConfig configures the server that clients reach at spec.NATS[i].
func natsServerConfig(spec Spec, i int, routePassword string) string {
	host, port, _ := net.SplitHostPort(spec.NATS[i])
	config := fmt.Sprintf(`# Start nats-server in this folder, with -c and this file.
server_name: souk-%d
listen: %s
max_payload: %d
max_pending: %d
tls {
  cert_file: %q
  key_file: %q
  ca_file: %q
  verify_and_map: true
  timeout: 10
}
include %q
`, i+1, strconv.Quote(net.JoinHostPort(listenHost(host), port)), wire.MaxMessageBytes, 16*wire.MaxMessageBytes,
		certFile, keyFile, CAFile, natsUsersFile)
	if len(spec.NATS) == 1 {
		return config
	}

	var routes []string
	for _, address := range spec.NATS {
		peer, _, _ := net.SplitHostPort(address)
		routes = append(routes, "nats-route://route:"+routePassword+"@"+net.JoinHostPort(peer, natsRoutePort))
	}
	return config + fmt.Sprintf(`cluster {
  name: souk
  listen: %q
  routes: %s
  # Every member of the fleet has a certificate, and a route sees every message.
  authorization {user: route, password: %q}
  tls {cert_file: %q, key_file: %q, ca_file: %q}
}
`, net.JoinHostPort(listenHost(host), natsRoutePort), natsList(routes), routePassword, certFile, keyFile, CAFile)
}

// listenHost keeps a fleet that is on loopback off the network.
func listenHost(host string) string {
	if ip := net.ParseIP(host); ip != nil && ip.IsLoopback() {
		return host
	}
	return "0.0.0.0"
}

func natsList(items []string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = strconv.Quote(item)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}
