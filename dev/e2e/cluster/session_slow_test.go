//go:build slow

package cluster_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/cluster"
	"github.com/soukhq/souk/dev/e2e/harness"
	souk "github.com/soukhq/souk/sdk/go"
)

var sessionTurns = flag.Int("turns", 200, "how many turns a session answers while its fleet is being killed")

// diarist adds its input to its memory, to a child's, to a file on the disk and to one under /state, and answers with all four.
var diarist = harness.Files{
	"souk.yaml": "name: diarist\nversion: 1.0.0\nruntime: python\nentrypoint: agent.py:handler\nlimits: {memory: 256MiB, disk: 256MiB, timeout: 5m}\n",
	"agent.py": `import os, subprocess
memory, child = [], None
def handler(input, ctx):
    global child
    child = child or subprocess.Popen(["sh", "-c", 'while read word; do all="$all $word"; echo $all; done'], stdin=-1, stdout=-1, bufsize=1, text=True)
    memory.append((str(input), os.urandom(20_000)))
    child.stdin.write(f"{input}\n")
    lists = [[word for word, _ in memory], child.stdout.readline().split()]
    for path in ("/var/diary", "/state/diary"):
        with open(path, "a+") as file:
            print(input, file=file, flush=True)
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            file.seek(0)
            lists.append(file.read().split())
    return lists
`,
}

// graph is LangGraph as its own documentation has it, and knows nothing of Souk.
var graph = harness.Files{
	"souk.yaml":        "name: graph\nversion: 1.0.0\nruntime: python\nentrypoint: agent.py:graph\nselftest: {input: {messages: [hello]}}\nlimits: {timeout: 5m}\n",
	"requirements.txt": "langgraph\n",
	"agent.py": `from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

def reply(state: MessagesState):
    said = [message.content for message in state["messages"] if message.type == "human"]
    return {"messages": [("ai", "You said: " + ", ".join(said))]}

graph = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply").compile(checkpointer=InMemorySaver())
`,
}

func TestSessions(t *testing.T) {
	b := startCluster(t, newLedger(t), "gateway: {lease: 6s}\n", nil)
	t.Run("an invoker may start before any gateway", b.testInvokerStartsFirst)
	t.Run("nothing answered is lost", b.testNoTurnIsLost)
	t.Run("LangGraph remembers", b.testLangGraphRemembers)
}

// restartTogether starts every role before it waits for any: an invoker is not ready until a gateway answers it.
func restartTogether(t *testing.T, roles []*cluster.Role) {
	t.Helper()
	for _, role := range roles {
		must(0, role.Launch())
	}
	for _, role := range roles {
		harness.Eventually(t, time.Minute, func() error { return role.Ready(t.Context()) })
	}
}

func (b *testbed) testInvokerStartsFirst(t *testing.T) {
	roles := slices.Concat(b.Invokers, b.Gateways)
	for _, role := range roles {
		role.Kill()
	}
	restartTogether(t, roles)
}

// turn returns the end of one turn, however often a gateway fails.
func (b *testbed) turn(t *testing.T, listing, session, key string, input any) *souk.Run {
	return b.wait(t, must(b.insist(harness.Context(t), rand.IntN(2), func(ctx context.Context, c *souk.Client) (*souk.Run, error) {
		return c.Start(ctx, listing, input, &souk.InvokeOptions{Session: session, IdempotencyKey: key})
	})).ID)
}

func (b *testbed) testNoTurnIsLost(t *testing.T) {
	harness.Deploy(t, b.clients[0], diarist)
	var (
		mu      sync.Mutex
		answers = map[string][]string{}
		ends    = map[souk.Status]int{}
		hosts   = map[string]int{}
		asked   atomic.Int64
		ended   = make(chan struct{}, 1)
		callers sync.WaitGroup
	)
	write := func() (diary []string, more bool) {
		word := fmt.Sprint("w", asked.Add(1))
		run := b.turn(t, "diarist", "diary", word, word)
		lists, err := souk.Result[[][]string](run)
		mu.Lock()
		defer mu.Unlock()
		if ends[run.Status]++; err == nil {
			diary, answers[word] = lists[0], lists[0]
			hosts[run.Host]++
		}
		if slices.ContainsFunc(lists, func(list []string) bool { return !slices.Equal(list, diary) }) || err != nil && run.Status != souk.StatusLost {
			t.Errorf("%s: %v: %v", word, lists, err)
		}
		return diary, len(answers) < *sessionTurns-1 && !t.Failed()
	}
	for range 2 {
		callers.Go(func() {
			for more := true; more; {
				_, more = write()
				select {
				case ended <- struct{}{}:
				default:
				}
			}
		})
	}
	go func() { callers.Wait(); close(ended) }()

	random, kills := rand.New(rand.NewPCG(*drillSeed, 0)), 0
	for range ended {
		if random.IntN(4) > 0 {
			continue
		}
		time.Sleep(time.Duration(random.Int64N(int64(700 * time.Millisecond)))) // The moment of the fault.
		victims := slices.Concat(b.Gateways, b.Invokers)
		random.Shuffle(len(victims), func(i, j int) { victims[i], victims[j] = victims[j], victims[i] })
		victims = victims[:1+random.IntN(3)]
		for _, victim := range victims {
			victim.Kill()
			kills++
		}
		restartTogether(t, victims)
	}

	diary, _ := write()
	if len(diary) != len(answers) {
		t.Errorf("%d turns were answered, and the diary has %d: %v", len(answers), len(diary), diary)
	}
	for word, answer := range answers {
		if len(answer) > len(diary) || !slices.Equal(answer, diary[:len(answer)]) || answer[len(answer)-1] != word {
			t.Errorf("%s was answered with %v, and the diary is %v", word, answer, diary)
		}
	}
	t.Logf("the turns ended as %v on %v, with %d kills; the session holds %d KiB", ends, hosts, kills, must(b.clients[0].Session(t.Context(), "diarist", "diary")).StoredBytes>>10)
}

func (b *testbed) testLangGraphRemembers(t *testing.T) {
	// On a busy machine the install outlasts one wait. Deploying again follows the same build.
	for range 3 {
		if _, err := harness.TryDeploy(t, b.clients[0], graph); !errors.Is(err, context.DeadlineExceeded) {
			break
		}
	}
	harness.Deploy(t, b.clients[0], graph)
	say := func(session, text, want string) *souk.Run {
		t.Helper()
		run := b.turn(t, "graph", session, "graph "+text, map[string]any{"messages": []string{text}})
		messages := harness.Result[struct{ Messages []struct{ Content string } }](t, run).Messages
		if got := messages[len(messages)-1].Content; got != "You said: "+want {
			t.Errorf("got %q, want %q", got, want)
		}
		t.Log(run.Host, run.Phases)
		return run
	}
	first := say("chat", "one", "one")
	say("other", "else", "else")
	for _, role := range slices.Concat(b.Gateways, b.Invokers) {
		role.Kill()
	}
	left, other := b.invokers(first.Host)
	for _, role := range append(slices.Clone(b.Gateways), other) {
		restart(t, role.Process)
	}
	if second := say("chat", "two", "one, two"); second.Host == left.Name {
		t.Errorf("it is still on %s", second.Host)
	}
	must(b.clients[0].ForkSession(t.Context(), "graph", "chat", "copy"))
	say("copy", "three", "one, two, three")
	say("chat", "four", "one, two, four")
	restart(t, left.Process)
}
