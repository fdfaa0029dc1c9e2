// Package prompt is a line of input with completion.
package prompt

import (
	"github.com/charmbracelet/bubbles/cursor"
	"github.com/charmbracelet/bubbles/textinput"
	tea "github.com/charmbracelet/bubbletea"

	"github.com/juneau-top/juneau-top/tui/internal/screen"
)

const maxLength = 1024

// Choice is one completion.
type Choice struct {
	// Label is listed, and Input replaces the whole input when it is chosen.
	Label, Input string
}

// Prompt edits one line. Tab and shift-tab go through the completions.
type Prompt struct {
	input    textinput.Model
	complete func(input string) []Choice
	choices  []Choice
	// chosen is the choice that the input holds, or -1.
	chosen int
}

// New returns a prompt holding value. complete may be nil.
func New(value string, complete func(input string) []Choice) *Prompt {
	p := &Prompt{input: textinput.New(), complete: complete}
	p.input.CharLimit = maxLength
	p.input.Cursor.SetMode(cursor.CursorStatic)
	// In k9s these two delete and kill, so they do nothing anywhere here.
	p.input.KeyMap.DeleteAfterCursor.Unbind()
	p.input.KeyMap.DeleteCharacterForward.SetKeys("delete")
	// It would run a program to read the clipboard. The terminal's own paste works.
	p.input.KeyMap.Paste.Unbind()
	p.input.Focus()
	p.Set(value)
	return p
}

// Value returns the input.
func (p *Prompt) Value() string { return p.input.Value() }

// Set replaces the input.
func (p *Prompt) Set(value string) {
	p.input.SetValue(value)
	p.input.CursorEnd()
	p.suggest()
}

// Type handles a key and reports whether the input changed.
func (p *Prompt) Type(key tea.KeyMsg) bool {
	before := p.Value()
	switch key.Type {
	case tea.KeyTab:
		p.choose(p.chosen + 1)
	case tea.KeyShiftTab:
		p.choose(max(p.chosen, 0) - 1)
	default:
		p.input, _ = p.input.Update(key)
		p.suggest()
	}
	return p.Value() != before
}

func (p *Prompt) suggest() {
	p.chosen = -1
	if p.complete != nil {
		p.choices = p.complete(p.Value())
	}
}

func (p *Prompt) choose(i int) {
	switch n := len(p.choices); n {
	case 0:
	case 1:
		p.Set(p.choices[0].Input)
	default:
		p.chosen = (i + n) % n
		p.input.SetValue(p.choices[p.chosen].Input)
		p.input.CursorEnd()
	}
}

// Render returns the input with its caret, scrolled to keep the caret within width.
func (p *Prompt) Render(width int) screen.Line {
	runes := []rune(p.Value() + " ")
	at, from := p.input.Position(), 0
	for used := 2; from < at; from++ {
		if used += screen.Width(string(runes[at-from-1])); used > width {
			break
		}
	}
	return screen.Text(screen.Plain, string(runes[at-from:at])).
		Add(screen.Caret, string(runes[at])).
		Add(screen.Plain, string(runes[at+1:])).Cut(width)
}

// Choices returns the completions as one line, or nil if there are none.
func (p *Prompt) Choices(width int) screen.Line {
	if len(p.choices) == 0 {
		return nil
	}
	first, used := max(p.chosen, 0), 0
	for used += screen.Width(p.choices[first].Label) + 4; first > 0; first-- {
		if used += screen.Width(p.choices[first-1].Label) + 2; used > width {
			break
		}
	}
	var line screen.Line
	for i := first; i < len(p.choices) && line.Width() <= width; i++ {
		style := screen.Dim
		if i == p.chosen {
			style = screen.Caret
		}
		line = line.Add(style, p.choices[i].Label).Add(screen.Plain, "  ")
	}
	return line.Cut(width)
}
