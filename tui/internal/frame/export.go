package frame

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/charmbracelet/x/ansi"

	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/pager"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// copy hands s to the terminal's clipboard with OSC 52, which works over SSH.
func (f *Frame) copy(s string) {
	if s == "" {
		f.Fail(errors.New("nothing to copy"))
		return
	}
	terminal := f.config.Terminal
	f.Go(func(context.Context) view.Apply {
		if _, err := io.WriteString(terminal, ansi.SetSystemClipboard(s)); err != nil {
			return func() { f.Fail(fmt.Errorf("copy: %w", err)) }
		}
		return func() { f.Notify("Copied " + text.Count(len([]rune(s)), "character")) }
	})
}

func (f *Frame) save() {
	var file view.File
	if saver, ok := f.top().view.(view.Saver); ok {
		file = saver.Save()
	} else {
		file = pager.TextFile(f.render())
	}
	stem := filepath.Join(f.config.SaveDir, "juneau-top-"+f.viewName()+f.Now().Local().Format("-20060102-150405"))
	f.saving++
	f.Go(func(context.Context) view.Apply {
		path, err := write(stem, file)
		return func() {
			f.saving--
			if err != nil {
				f.leaving = false
				f.Fail(fmt.Errorf("save: %w", err))
				return
			}
			f.Notify("Saved " + path)
		}
	})
}

// write saves a file. If the name is taken, it adds a number.
func write(stem string, file view.File) (string, error) {
	path := stem + "." + file.Extension
	for n := 2; ; n++ {
		out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if errors.Is(err, fs.ErrExist) {
			path = fmt.Sprintf("%s-%d.%s", stem, n, file.Extension)
			continue
		}
		if err != nil {
			return "", err
		}
		return path, errors.Join(file.Write(out), out.Close())
	}
}
