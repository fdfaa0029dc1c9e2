package filter

import (
	"fmt"
	"strings"
)

const (
	separators = " ,\t\r\n"
	operators  = "=!<>"
	quotes     = `"'`
)

type scanner struct {
	expr string
	pos  int
}

// word is a name or a value, without its quotes.
type word struct {
	text       string
	start, end int
}

// missing tells no word at all from a quoted empty one.
func (w word) missing() bool { return w.start == w.end }

func (s *scanner) at(set string) bool {
	return s.pos < len(s.expr) && strings.IndexByte(set, s.expr[s.pos]) >= 0
}

func (s *scanner) accept(token string) bool {
	ok := strings.HasPrefix(s.expr[s.pos:], token)
	if ok {
		s.pos += len(token)
	}
	return ok
}

// more moves to the next term, if there is one.
func (s *scanner) more() bool {
	for s.at(separators) {
		s.pos++
	}
	return s.pos < len(s.expr)
}

func (s *scanner) word() (word, error) {
	start := s.pos
	if s.at(quotes) {
		text, _, closed := strings.Cut(s.expr[start+1:], s.expr[start:start+1])
		if !closed {
			return word{}, s.errorf(word{start: start, end: len(s.expr)}, "the quote is not closed")
		}
		s.pos += len(text) + 2
		return word{text, start, s.pos}, nil
	}
	for s.pos < len(s.expr) && !s.at(separators+operators+"|") {
		s.pos++
	}
	return word{s.expr[start:s.pos], start, s.pos}, nil
}

// operator returns contains if there is none.
func (s *scanner) operator() operator {
	switch {
	case s.accept("!="):
		return notEqual
	case s.accept("<="):
		return lessOrEqual
	case s.accept(">="):
		return greaterOrEqual
	case s.accept("=="), s.accept("="):
		return equal
	case s.accept("<"):
		return less
	case s.accept(">"):
		return greater
	}
	return contains
}

// alternatives reads a|b|c, up to the end of the term.
func (s *scanner) alternatives() ([]word, error) {
	var words []word
	for more := true; more; more = s.accept("|") {
		w, err := s.word()
		if err != nil {
			return nil, err
		}
		words = append(words, w)
	}
	if s.pos < len(s.expr) && !s.at(separators) {
		return nil, s.errorf(word{start: s.pos, end: len(s.expr)},
			"unexpected %q: a term is name=value (or !=, <, <=, >, >=), and | lists values, as in port=80|443", s.expr[s.pos:])
	}
	return words, nil
}

func (s *scanner) errorf(at word, format string, args ...any) error {
	return &Error{Expr: s.expr, Start: at.start, End: at.end, Message: fmt.Sprintf(format, args...)}
}
