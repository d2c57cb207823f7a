package cli

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/soukhq/souk/cmd/souk/cli/command"
	"github.com/soukhq/souk/cmd/souk/config"
	"github.com/soukhq/souk/cmd/souk/provision"
	"github.com/soukhq/souk/gateway"
	"github.com/soukhq/souk/internal/bus/bustest"
	"github.com/soukhq/souk/internal/image/blob"
	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/manifests"
)

// What the docs show keeps working. These tests give it to the real parsers, and run none of it.

var docsRoot = flag.String("docs", "../../..", "the folder with README.md and docs/, which may be an earlier release's")

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// An example is a fenced block, or with no language a span of code in a sentence.
type example struct{ page, heading, language, text string }

var codeOrHeading = regexp.MustCompile("(?ms)^ *```(\\w*)[^\n]*\n(.*?)^ *```|`([^`]+)`|^#+ ([^\n]+)")

// checkDocs reports each of the things that find picks from the examples and check refuses.
// Finding fewer than least means that the docs are no longer written as find expects.
func checkDocs(t *testing.T, least int, find func(example) []string, check func(example, string) error) {
	t.Helper()
	found := 0
	for _, page := range append(must(filepath.Glob(*docsRoot+"/docs/*.md")), *docsRoot+"/README.md") {
		heading := ""
		for _, match := range codeOrHeading.FindAllStringSubmatch(string(must(os.ReadFile(page))), -1) {
			e := example{filepath.Base(page), heading, match[1], match[2] + strings.Join(strings.Fields(match[3]), " ")}
			if match[4] != "" {
				heading = match[4]
				continue
			}
			for _, thing := range find(e) {
				found++
				if err := check(e, thing); err != nil {
					t.Errorf("%s: %s: %v", e.page, thing, err)
				}
			}
		}
	}
	if t.Logf("checked %d", found); found < least {
		t.Errorf("found %d, and there were at least %d", found, least)
	}
}

// captured returns the first group of each match.
func captured(pattern, text string) (all []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		all = append(all, match[1])
	}
	return all
}

const shellWord = `(?:'[^']*'|"[^"]*"|[^\s'"|<>&;()#])+`

func TestTheDocsCommandLines(t *testing.T) {
	lines := func(e example) []string {
		if e.language != "sh" && e.language != "console" {
			return nil
		}
		joined := strings.NewReplacer("\\\n", " ", " 2>", " >").Replace(e.text)
		return captured(`(?m)(?:^|[|(;&$])(?: *sudo| *\w+=\S*)* *(?:bin/)?souk((?: +`+shellWord+`)+)`, joined)
	}
	checkDocs(t, 100, lines, func(_ example, line string) error {
		var args []string
		for _, word := range captured("("+shellWord+")", line) {
			args = append(args, strings.Trim(word, `'"`))
		}
		cmd, args, err := commandTree().Find(args)
		if err != nil {
			return err
		}
		return errors.Join(cmd.ParseFlags(args), cmd.ValidateFlagGroups(), cmd.ValidateArgs(cmd.Flags().Args()))
	})
}

func commandTree() *cobra.Command {
	a := new(command.App)
	root := rootCommand(a)
	adoptBuiltins(a, root)
	return root
}

// A sentence may leave out a command's arguments, and puts capitals for its values.
func TestTheDocsCommandNames(t *testing.T) {
	root := commandTree()
	parent := root
	named := func(e example) []string {
		if e.language != "" || strings.HasPrefix(e.text, "souk log entry v1") { // which is a format's first line
			return nil
		}
		// An earlier release's table leaves out "souk", and a command's parent after the first.
		if e.page == "cli.md" && e.heading == "Commands" && !slices.Contains([]string{"operator", "publisher", "tenant"}, e.text) {
			return captured(`^(?:souk )?([a-z][a-z-]*(?: .*)?)$`, e.text)
		}
		return captured(`^(?:sudo )?souk ([a-z].*)`, e.text)
	}
	check := func(from *cobra.Command, mention string) error {
		words := strings.Fields(strings.NewReplacer("[", "", "]", "").Replace(strings.Split(mention, " -- ")[0]))
		cmd, rest, err := from.Find(words)
		if err != nil {
			return err
		}
		if len(rest) > 0 && cmd.HasSubCommands() && regexp.MustCompile(`^[a-z]`).MatchString(rest[0]) {
			return fmt.Errorf("%s has no command %s", cmd.CommandPath(), rest[0])
		}
		cmd.InitDefaultHelpFlag()
		for _, word := range rest {
			if name, isFlag := strings.CutPrefix(word, "--"); isFlag && cmd.Flag(name) == nil {
				return fmt.Errorf("%s has no flag %s", cmd.CommandPath(), word)
			}
		}
		if cmd.Parent() != root {
			parent = cmd.Parent()
		}
		return nil
	}
	checkDocs(t, 200, named, func(e example, mention string) error {
		if e.page == "cli.md" && check(parent, mention) == nil {
			return nil
		}
		return check(root, mention)
	})
}

func loadConfig(t *testing.T, text string) error {
	_, err := config.Load(filepath.Join(folderWith(t, map[string]string{"config.yaml": text}), "config.yaml"))
	return err
}

func TestTheDocsYAML(t *testing.T) {
	blocks := func(e example) []string {
		if e.language != "yaml" {
			return nil
		}
		return []string{e.text}
	}
	checkDocs(t, 25, blocks, func(_ example, text string) error {
		switch first, _, _ := strings.Cut(text, ":"); first {
		case "format":
			_, err := provision.Generate(folderWith(t, map[string]string{provision.SpecFile: text, "operator.yaml": ""}))
			return err
		case "schema":
			text = "tools:\n t:\n  scope: a:read\n  url: https://t.test\n  " + strings.ReplaceAll(text, "\n", "\n  ")
		}
		manifest := text
		if !strings.HasPrefix(text, "name:") {
			manifest = smallManifest + text
		}
		_, asManifest := manifests.Parse([]byte(manifest))
		if asConfig := loadConfig(t, text); asManifest != nil && asConfig != nil {
			return errors.Join(asManifest, asConfig)
		}
		return nil
	})
}

func TestTheDocsConfigurationKeys(t *testing.T) {
	const sections = `(?:hypervisor|invoker|builder|cache|gateway|nats|store|telemetry)`
	firstCells := captured(`(?m)^(\| [^|]+\||### .*)`, string(must(os.ReadFile(*docsRoot+"/docs/configuration.md"))))
	keys := func(e example) []string {
		if full := captured(`^(`+sections+`(?:\.[a-z_]+)+)(?::.*)?$`, e.text); full != nil && e.language == "" && filepath.Ext(e.text) != ".go" {
			return full
		}
		section := captured("^`("+sections+")`$", e.heading)
		if e.page == "configuration.md" && section != nil && regexp.MustCompile(`^[a-z_][a-z_.]*$`).MatchString(e.text) {
			// A section's table has its keys in the first column.
			for _, cell := range firstCells[slices.Index(firstCells, "### "+e.heading)+1:] {
				if cell[0] == '#' {
					break
				} else if strings.Contains(cell, "`"+e.text+"`") {
					return []string{section[0] + "." + e.text}
				}
			}
		}
		return nil
	}
	checkDocs(t, 70, keys, func(_ example, key string) error {
		err := loadConfig(t, strings.ReplaceAll(key, ".", ": {")+": x"+strings.Repeat("}", strings.Count(key, ".")))
		if err != nil && strings.Contains(err.Error(), "unknown key") {
			return err
		}
		return nil // x may be no value for it
	})
}

// apiDescription is the part of the OpenAPI description that lists the routes.
type apiDescription struct {
	Tags []struct{ Name string }
	// Paths has the methods of each.
	Paths map[string]map[string]*apiOperation
}

type apiOperation struct {
	Summary  string
	Tags     []string
	Security []struct{ Key []string }
}

// servedAPI asks a real gateway.
func servedAPI(t *testing.T) (description apiDescription) {
	dir, listener := t.TempDir(), must(net.Listen("tcp", "127.0.0.1:0"))
	server := must(gateway.Start(t.Context(), gateway.Config{
		Listener: listener, Database: filepath.Join(dir, "souk.db"), KeyRing: filepath.Join(dir, "keyring"),
		Bus: bustest.Start(t)(wire.GatewayInbox), Blobs: must(blob.NewFolder(filepath.Join(dir, "store"))), Logger: slog.New(slog.DiscardHandler),
	}))
	defer func() { must(0, server.Shutdown(t.Context())) }()
	response, err := http.Get("http://" + listener.Addr().String() + "/openapi.json")
	must(0, err)
	defer response.Body.Close()
	must(0, json.NewDecoder(response.Body).Decode(&description))
	return description
}

func TestTheDocsRoutes(t *testing.T) {
	served := servedAPI(t).Paths
	routes := func(e example) []string {
		switch {
		case e.page == "api.md" && e.heading == "Routes" && regexp.MustCompile(`^[a-z]`).MatchString(e.text):
			return []string{e.text}
		case e.page == "api.md" && e.language == "":
			return captured(`^([A-Z]+ /[^?\s]+)`, e.text)
		case e.language == "":
			return captured(`^([A-Z]+ /v1/[^?\s]+)`, e.text)
		}
		return captured(`\$SOUK_URL(/[^?\s"]+)`, e.text)
	}
	checkDocs(t, 35, routes, func(_ example, route string) error {
		method, path := "", route
		if before, after, ok := strings.Cut(route, " "); ok {
			method, path = strings.ToLower(before), after
		}
		parameter := regexp.MustCompile(`\{\w+\}`)
		for pattern, methods := range served {
			whole := regexp.MustCompile("^" + parameter.ReplaceAllString(pattern, "[^/]+") + "$").MatchString(path)
			// An earlier release's table of routes gives a part of a path.
			part := path[0] != '/' && strings.Contains(parameter.ReplaceAllString(pattern, "*")+"/", "/"+parameter.ReplaceAllString(path, "*")+"/")
			if part || whole && (method == "" || methods[method] != nil) {
				return nil
			}
		}
		return errors.New("the gateway has no such route")
	})
}

// sdkNames has "package.Name" and "Type.Member" for all that the SDK declares, and each name alone.
func sdkNames() map[string]bool {
	names := map[string]bool{}
	add := func(owner string, name *ast.Ident) { names[name.Name], names[owner+"."+name.Name] = true, true }
	for _, folder := range []string{".", "agent", "souktest"} {
		for _, path := range must(filepath.Glob(filepath.Join("../../../sdk/go", folder, "*.go"))) {
			if strings.HasSuffix(path, "_test.go") {
				continue
			}
			file := must(parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution))
			var owner string
			ast.Inspect(file, func(node ast.Node) bool {
				switch node := node.(type) {
				case *ast.FuncDecl:
					if owner = file.Name.Name; node.Recv != nil {
						for part := range ast.Preorder(node.Recv.List[0].Type) {
							if name, ok := part.(*ast.Ident); ok {
								owner = name.Name
								break
							}
						}
					}
					add(owner, node.Name)
					return false
				case *ast.ValueSpec:
					for _, name := range node.Names {
						add(file.Name.Name, name)
					}
				case *ast.TypeSpec:
					add(file.Name.Name, node.Name)
					owner = node.Name.Name
				case *ast.Field:
					for _, name := range node.Names {
						add(owner, name)
					}
				}
				return true
			})
		}
	}
	return names
}

// otherClients is the heading in sdk.md under which the names are not Go's.
const otherClients = "Python and TypeScript"

func TestTheDocsPythonNames(t *testing.T) {
	var source []byte
	for _, path := range must(filepath.Glob("../../../sdk/python/src/souk/*.py")) {
		source = append(source, must(os.ReadFile(path))...)
	}
	declared := captured(`(?:def |class |self\.|  )(\w+)[(:,]`, string(source))
	shown := func(e example) []string {
		switch {
		case e.heading != otherClients:
			return nil
		case e.language == "":
			return captured(`^\.?([a-z][a-z_]*|(?:[A-Z]+[a-z]+)+)(?:$|\()`, e.text)
		}
		return captured(`client\.([a-z_]+)`, e.text)
	}
	checkDocs(t, 0, shown, func(_ example, name string) error {
		if !slices.Contains(declared, name) && name != "await" && name != "signal" {
			return errors.New("the Python client has no such name")
		}
		return nil
	})
}

func TestTheDocsSDKNames(t *testing.T) {
	declared := sdkNames()
	// The examples' variables, by their types.
	variables := strings.NewReplacer("client.", "Client.", "gateway.", "Gateway.", "run.", "Run.", "artifact.", "Artifact.", "entry.", "LogEntry.")
	shown := func(e example) (names []string) {
		if e.language != "go" && (e.language != "" || e.page == "architecture.md" || e.page == "development.md") {
			return nil
		}
		for _, name := range captured(`(?:^|[^\w./])(\w+\.[A-Z][a-z]\w*|run\.ID)`, e.text) {
			name = variables.Replace(name)
			if owner, _, _ := strings.Cut(name, "."); slices.Contains([]string{"souk", "agent", "souktest"}, owner) || token.IsExported(owner) && declared[owner] {
				names = append(names, name)
			}
		}
		for _, literal := range captured(`souk\.(\w+\{\w+):`, e.text) {
			names = append(names, strings.Replace(literal, "{", ".", 1))
		}
		if e.page == "sdk.md" && e.language == "" && e.heading != otherClients {
			names = append(names, captured(`^[*.]?([A-Z][a-z]\w*)(?:$|[\[(.])`, e.text)...)
		}
		return names
	}
	checkDocs(t, 40, shown, func(_ example, name string) error {
		if !declared[name] {
			return errors.New("the SDK has no such name")
		}
		return nil
	})
}
