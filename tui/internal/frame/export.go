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
	stem := f.fileStem()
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

// Record implements view.Console.
func (f *Frame) Record(extension string, task func(context.Context, view.Create) view.Apply) func() {
	ctx, stop := context.WithCancel(f.ctx)
	stem, p := f.fileStem(), f.top()
	p.stopRecording = stop
	f.saving++
	f.Go(func(context.Context) view.Apply {
		defer stop()
		apply := task(ctx, func() (io.WriteCloser, string, error) { return create(stem, extension) })
		return func() {
			f.saving--
			apply()
		}
	})
	return stop
}

func (f *Frame) fileStem() string {
	return filepath.Join(f.config.SaveDir, "juneau-top-"+f.viewName()+f.Now().Local().Format("-20060102-150405"))
}

func write(stem string, file view.File) (string, error) {
	out, path, err := create(stem, file.Extension)
	if err != nil {
		return "", err
	}
	return path, errors.Join(file.Write(out), out.Close())
}

// create makes a new file. If the name is taken, it adds a number.
func create(stem, extension string) (*os.File, string, error) {
	path := stem + "." + extension
	for n := 2; ; n++ {
		out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if errors.Is(err, fs.ErrExist) {
			path = fmt.Sprintf("%s-%d.%s", stem, n, extension)
			continue
		}
		return out, path, err
	}
}
