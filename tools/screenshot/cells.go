package main

import (
	"image/color"
	"regexp"
	"strconv"
	"strings"

	"github.com/charmbracelet/x/ansi"
)

// look is a terminal's colours, and the setting that tells the console of them.
type look struct {
	setting    string
	ink, paper color.RGBA
}

var looks = map[string]look{
	"dark":  {"JUNEAU_THEME=dark", rgb(0xdfe3ea), rgb(0x14171c)},
	"light": {"JUNEAU_THEME=light", rgb(0x1f2328), rgb(0xffffff)},
	"16":    {"TERM=xterm", rgb(0xdfe3ea), rgb(0x14171c)},
	"none":  {"NO_COLOR=1", rgb(0xdfe3ea), rgb(0x14171c)},
}

func rgb(hex uint32) color.RGBA {
	return color.RGBA{uint8(hex >> 16), uint8(hex >> 8), uint8(hex), 0xff}
}

// indexed returns one of a terminal's 256 colours. The first 16 are Tango's.
func indexed(n int) color.RGBA {
	basic := [...]uint32{
		0x2e3436, 0xcc0000, 0x4e9a06, 0xc4a000, 0x3465a4, 0x75507b, 0x06989a, 0xd3d7cf,
		0x555753, 0xef2929, 0x8ae234, 0xfce94f, 0x729fcf, 0xad7fa8, 0x34e2e2, 0xeeeeec,
	}
	if n < len(basic) {
		return rgb(basic[n])
	}
	return color.RGBAModel.Convert(ansi.IndexedColor(n)).(color.RGBA)
}

// mix returns the colour that is part/whole of the way from a to b.
func mix(a, b color.RGBA, part, whole int) color.RGBA {
	between := func(a, b uint8) uint8 { return uint8((int(a)*(whole-part) + int(b)*part) / whole) }
	return color.RGBA{between(a.R, b.R), between(a.G, b.G), between(a.B, b.B), 0xff}
}

// cell is a character as it appears. The demo has no wide ones.
type cell struct {
	char       rune
	ink, paper color.RGBA
	bold       bool
}

// pen is the state that SGR sequences change.
type pen struct {
	ink, paper           color.RGBA
	bold, faint, reverse bool
}

var token = regexp.MustCompile("\x1b\\[([0-9;]*)m|.")

// parse reads a screen as tmux captures it.
func parse(screen string, l look) (rows [][]cell) {
	p := pen{ink: l.ink, paper: l.paper}
	for line := range strings.Lines(screen) {
		var row []cell
		for _, match := range token.FindAllStringSubmatch(line, -1) {
			if match[0][0] == ansi.ESC {
				p.apply(match[1], l)
			} else {
				row = append(row, p.write([]rune(match[0])[0]))
			}
		}
		rows = append(rows, row)
	}
	return rows
}

func (p *pen) write(char rune) cell {
	c := cell{char, p.ink, p.paper, p.bold}
	if p.faint {
		c.ink = mix(c.paper, c.ink, 3, 5)
	}
	if p.reverse {
		c.ink, c.paper = c.paper, c.ink
	}
	return c
}

func (p *pen) apply(parameters string, l look) {
	var codes []int
	for field := range strings.SplitSeq(parameters, ";") {
		code, _ := strconv.Atoi(field) // An empty one means 0.
		codes = append(codes, code)
	}
	for ; len(codes) > 0; codes = codes[1:] {
		switch code := codes[0]; {
		case code == 0:
			*p = pen{ink: l.ink, paper: l.paper}
		case code == 1:
			p.bold = true
		case code == 2:
			p.faint = true
		case code == 22:
			p.bold, p.faint = false, false
		case code == 7, code == 27:
			p.reverse = code == 7
		case code == 39:
			p.ink = l.ink
		case code == 49:
			p.paper = l.paper
		case code == 38 && len(codes) > 2:
			p.ink, codes = indexed(codes[2]), codes[2:]
		case code == 48 && len(codes) > 2:
			p.paper, codes = indexed(codes[2]), codes[2:]
		case code/10 == 3, code/10 == 9:
			p.ink = indexed(code%10 + code/90*8)
		case code/10 == 4, code/10 == 10:
			p.paper = indexed(code%10 + code/100*8)
		}
	}
}
