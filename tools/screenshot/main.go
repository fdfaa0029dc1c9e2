// Screenshot runs the demo in tmux and draws each view of its console as a PNG.
// It is run by `make screenshots`, and needs root.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"image/png"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/juneau-top/juneau-top/internal/testenv/tmux"
)

const patience = 90 * time.Second

type options struct {
	binary, lab, fonts, out, look string
}

func main() {
	var o options
	flag.StringVar(&o.binary, "binary", "bin/juneau-top", "the juneau-top to run")
	flag.StringVar(&o.lab, "lab", "shop", "the name of the demo's lab")
	flag.StringVar(&o.fonts, "fonts", "/usr/share/fonts/truetype/dejavu", "the folder of DejaVu Sans and DejaVu Sans Mono")
	flag.StringVar(&o.out, "out", "screenshots", "the folder to write to")
	flag.StringVar(&o.look, "look", "dark", "dark, light, 16 or none")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "screenshot:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) (err error) {
	look, ok := looks[o.look]
	if !ok {
		return fmt.Errorf("unknown look %q: want dark, light, 16 or none", o.look)
	}
	faces, err := loadFaces(o.fonts)
	if err != nil {
		return err
	}
	terminal, err := tmux.Start(columns, 24, look.setting, o.binary, "demo", "--lab", o.lab)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, quit(terminal), terminal.Close()) }()

	for _, s := range scenes {
		screen, err := s.play(ctx, terminal)
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		picture, err := draw(parse(screen, look), faces, look)
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		var file bytes.Buffer
		if err := (&png.Encoder{CompressionLevel: png.BestCompression}).Encode(&file, picture); err != nil {
			return err
		}
		path := filepath.Join(o.out, s.name+".png")
		if err := os.WriteFile(path, file.Bytes(), 0o644); err != nil {
			return err
		}
		fmt.Printf("%s\t%d kB\n", path, file.Len()/1000)
	}
	return nil
}

// quit returns once the demo has removed its lab.
func quit(terminal *tmux.Terminal) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return errors.Join(terminal.Press("C-c"), terminal.AwaitExit(ctx))
}
