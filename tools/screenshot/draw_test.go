package main

import (
	"slices"
	"testing"
)

func TestColoursLastUntilResetEvenAcrossLines(t *testing.T) {
	l := looks["dark"]
	rows := parse("\x1b[1;38;5;203ma\nb\x1b[0;7mc\x1b[m\x1b[32md\n", l)
	want := [][]cell{
		{{'a', rgb(0xff5f5f), l.paper, true}},
		{{'b', rgb(0xff5f5f), l.paper, true}, {'c', l.paper, l.ink, false}, {'d', indexed(2), l.paper, false}},
	}
	if !slices.EqualFunc(rows, want, slices.Equal) {
		t.Errorf("got %v, want %v", rows, want)
	}
}

func TestLinesAndBlocksJoinUp(t *testing.T) {
	l := looks["dark"]
	picture, err := draw(parse("┌─█\n│\n", l), faces{}, l)
	if err != nil {
		t.Fatal(err)
	}
	const cornerX, cornerY = margin + cellWidth/2, margin + cellHeight/2
	for x := cornerX; x < margin+3*cellWidth; x++ {
		if picture.At(x, cornerY) != l.ink {
			t.Fatalf("a gap at x=%d", x)
		}
	}
	for y := cornerY; y < margin+2*cellHeight; y++ {
		if picture.At(cornerX, y) != l.ink {
			t.Fatalf("a gap at y=%d", y)
		}
	}
}
