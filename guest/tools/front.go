package tools

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/guest/serving"
)

func front(args []string) error {
	var spec serving.Spec
	image, err := enterImage()
	if err := errors.Join(err, json.Unmarshal([]byte(args[0]), &spec)); err != nil {
		return err
	}
	command, dir, err := resolve(args[1:], image)
	if err != nil {
		return err
	}
	// Unlike a script, a server is started among its files.
	if _, err := os.Stat(bundleDir); len(args) > 1 && err == nil {
		dir = bundleDir
	}
	if err := errors.Join(os.MkdirAll(dir, 0o755), os.Chdir(dir)); err != nil {
		return err
	}
	if command[0], err = find(command[0]); err != nil {
		return err
	}
	unix.CloseOnExec(linkFD)
	link := os.NewFile(linkFD, "link")
	defer link.Close()

	return serving.Run(spec, command, serving.Link{ReadWriter: link, Park: func() (task serving.Task, err error) {
		t, message, err := park(link)
		if err != nil {
			return task, err
		}
		header, input, _ := bytes.Cut(message, []byte("\n"))
		err = json.Unmarshal(header, &task)
		task.Env, task.Input = t.environment(), input
		return task, err
	}})
}
