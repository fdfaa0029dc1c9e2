package main

import (
	"fmt"
	"image"
	"image/color"
	imagedraw "image/draw"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/image/font"
	"golang.org/x/image/font/opentype"
	"golang.org/x/image/math/fixed"
)

// Sizes are in pixels, for a screen of double density.
const (
	fontSize              = 26.5
	cellWidth, cellHeight = 16, 34
	baseline              = 26
	margin                = 24
	// shades is how many steps lead from paper to ink, few enough for a palette.
	shades = 7
)

// faces lists the fonts to try for a character, in order.
type faces struct{ regular, bold []font.Face }

func loadFaces(dir string) (faces, error) {
	var all []font.Face
	for _, name := range []string{"DejaVuSansMono-Bold.ttf", "DejaVuSansMono.ttf", "DejaVuSans.ttf"} {
		data, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			return faces{}, fmt.Errorf("%w: install fonts-dejavu-core, or pass -fonts", err)
		}
		parsed, err := opentype.Parse(data)
		if err != nil {
			return faces{}, fmt.Errorf("%s: %w", name, err)
		}
		face, err := opentype.NewFace(parsed, &opentype.FaceOptions{Size: fontSize, DPI: 72})
		if err != nil {
			return faces{}, fmt.Errorf("%s: %w", name, err)
		}
		all = append(all, face)
	}
	return faces{regular: all[1:], bold: all}, nil
}

// glyph returns how much ink covers each pixel of a cell.
func (f faces) glyph(c cell) (*image.Alpha, error) {
	mask := image.NewAlpha(image.Rect(0, 0, cellWidth, cellHeight))
	if parts := shape(c.char); parts != nil {
		for _, part := range parts {
			imagedraw.Draw(mask, part, image.Opaque, image.Point{}, imagedraw.Src)
		}
		return mask, nil
	}
	choices := f.regular
	if c.bold {
		choices = f.bold
	}
	for _, face := range choices {
		if advance, ok := face.GlyphAdvance(c.char); ok {
			dot := fixed.Point26_6{X: (fixed.I(cellWidth) - advance) / 2, Y: fixed.I(baseline)}
			(&font.Drawer{Dst: mask, Src: image.Opaque, Face: face, Dot: dot}).DrawString(string(c.char))
			return mask, nil
		}
	}
	return nil, fmt.Errorf("no font has %q", c.char)
}

// shape returns the rectangles of a line or block character. A font's would not
// reach the edges of the cell, and so would not join up.
func shape(char rune) []image.Rectangle {
	const w, h, x, y = cellWidth, cellHeight, cellWidth / 2, cellHeight / 2
	switch {
	case char >= '▁' && char <= '█':
		return []image.Rectangle{image.Rect(0, h-h*int(char-'▁'+1)/8, w, h)}
	case char >= '▉' && char <= '▏':
		return []image.Rectangle{image.Rect(0, 0, w*int('▏'-char+1)/8, h)}
	}
	left, right := image.Rect(0, y-1, x+1, y+1), image.Rect(x-1, y-1, w, y+1)
	up, down := image.Rect(x-1, 0, x+1, y+1), image.Rect(x-1, y-1, x+1, h)
	return map[rune][]image.Rectangle{
		'─': {left, right}, '│': {up, down}, '┼': {left, right, up, down},
		'┌': {right, down}, '┐': {left, down}, '└': {right, up}, '┘': {left, up},
		'╭': {right, down}, '╮': {left, down}, '╰': {right, up}, '╯': {left, up},
		'├': {up, down, right}, '┤': {up, down, left}, '┬': {left, right, down}, '┴': {left, right, up},
	}[char]
}

func draw(rows [][]cell, f faces, l look) (*image.Paletted, error) {
	size := image.Rect(0, 0, columns*cellWidth+2*margin, len(rows)*cellHeight+2*margin)
	picture := image.NewPaletted(size, color.Palette{l.paper})
	for y, row := range rows {
		for x, c := range row {
			mask, err := f.glyph(c)
			if err != nil {
				return nil, err
			}
			var ramp [shades + 1]uint8
			for shade := range ramp {
				ramp[shade] = enlist(&picture.Palette, mix(c.paper, c.ink, shade, shades))
			}
			for i, alpha := range mask.Pix {
				picture.SetColorIndex(margin+x*cellWidth+i%cellWidth, margin+y*cellHeight+i/cellWidth, ramp[(int(alpha)*shades+0x7f)/0xff])
			}
		}
	}
	return picture, nil
}

// enlist returns a colour's index, or the nearest one's if the palette is full.
func enlist(palette *color.Palette, c color.Color) uint8 {
	if len(*palette) < 256 && !slices.Contains(*palette, c) {
		*palette = append(*palette, c)
	}
	return uint8(palette.Index(c))
}
