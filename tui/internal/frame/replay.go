package frame

import (
	"fmt"
	"strings"
	"time"

	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

const (
	minSpeed, maxSpeed = 0.25, 64
	shortSeek          = 5 * time.Second
	longSeek           = time.Minute
)

// player returns the recording that the console plays, or nil if the nodes are live.
func (f *Frame) player() view.Player {
	p, _ := f.config.Source.(view.Player)
	return p
}

// playback returns the keys of a recording. Space stops its clock, and so
// every view.
func (f *Frame) playback() []keys.Binding {
	p := f.player()
	if p == nil {
		return nil
	}
	by := func(d time.Duration) func() { return func() { f.seek(p.Position() + d) } }
	times := func(factor float64) func() {
		return func() { p.SetSpeed(min(max(p.Speed()*factor, minSpeed), maxSpeed)) }
	}
	hint, toggle := "pause", func() { p.SetPaused(!p.Paused()) }
	switch {
	case p.Position() == p.Length():
		hint, toggle = "again", func() { p.SetPaused(false); f.seek(0) }
	case p.Paused():
		hint = "play"
	}
	return []keys.Binding{
		keys.Bind("space", hint, "pause or play the recording", toggle),
		keys.Bind("[", "-5s", "5 seconds back", by(-shortSeek)),
		keys.Bind("]", "+5s", "5 seconds on", by(shortSeek)),
		keys.Bind("{", "", "a minute back", by(-longSeek)),
		keys.Bind("}", "", "a minute on", by(longSeek)),
		keys.Bind("0", "", "to the recording's start", func() { f.seek(0) }),
		keys.Bind("$", "", "to the recording's end", func() { f.seek(p.Length()) }),
		keys.Bind("+ =", "faster", "play faster", times(2)).Minor(),
		keys.Bind("-", "slower", "play slower", times(0.5)).Minor(),
	}
}

// seek moves the clock, and has every open view start afresh from there.
func (f *Frame) seek(to time.Duration) {
	f.player().Seek(to)
	f.pollStatus(f.drawNow)
	f.pick(f.cluster.picked)
}

// playState takes the place of "live" in the header.
func playState(p view.Player) screen.Line {
	at, length := p.Position(), p.Length()
	mark := "▶"
	switch {
	case at == length:
		mark = "■"
	case p.Paused():
		mark = "‖"
	}
	state := fmt.Sprintf("%s recording %s/%s", mark, minutes(at), minutes(length))
	if speed := p.Speed(); speed != 1 {
		state += fmt.Sprintf(" ×%g", speed)
	}
	return screen.Text(screen.Warn, state)
}

func minutes(d time.Duration) string {
	return fmt.Sprintf("%d:%02d", d/time.Minute, d%time.Minute/time.Second)
}

// timeline is the divider of a recording: what it is, and how much has played.
func timeline(p view.Player, width int) screen.Line {
	label := screen.Text(screen.Dim, " "+p.Caption()+", at "+p.Now().Local().Format(time.DateTime))
	if flaw := p.Flaw(); flaw != "" {
		label = screen.Text(screen.Warn, " "+flaw+" ·").Join(label)
	}
	line := screen.Rule(1).Join(label.Cut(width-3), screen.Pad(1))
	room := max(width-line.Width(), 0)
	played := room
	if length := p.Length(); length > 0 {
		played = int(float64(room) * float64(p.Position()) / float64(length))
	}
	return line.Add(screen.Accent, strings.Repeat("━", played)).Join(screen.Rule(room - played))
}
