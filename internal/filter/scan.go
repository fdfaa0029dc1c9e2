package filter

import (
	"fmt"
	"strings"
)

const (
	spaces     = " \t\r\n"
	separators = spaces + ","
	operators  = "=!<>"
	quotes     = `"'`
)

type scanner struct {
	expr string
	pos  int
	// depth counts the open parentheses. Outside them, ) is an ordinary character.
	depth int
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

func (s *scanner) sees(token string) bool { return strings.HasPrefix(s.expr[s.pos:], token) }

func (s *scanner) accept(token string) bool {
	ok := s.sees(token)
	if ok {
		s.pos += len(token)
	}
	return ok
}

// acceptFolded is accept in any case.
func (s *scanner) acceptFolded(token string) bool {
	ok := fold(s.expr[s.pos:min(s.pos+len(token), len(s.expr))]) == fold(token)
	if ok {
		s.pos += len(token)
	}
	return ok
}

// acceptWords is acceptFolded for text that must end where a term may.
func (s *scanner) acceptWords(words string) bool {
	next := *s
	ok := next.acceptFolded(words) && next.endsTerm()
	if ok {
		*s = next
	}
	return ok
}

// atKeyword reports whether the next word is the keyword, with an operand after it.
func (s *scanner) atKeyword(keyword string) bool {
	next := *s
	return next.acceptFolded(keyword) && next.at(spaces+"(") && next.more() && !next.endsTerm()
}

func (s *scanner) closes() bool { return s.depth > 0 && s.at(")") }

func (s *scanner) endsTerm() bool {
	return s.pos == len(s.expr) || s.at(separators) || s.closes() || s.sees("&&") || s.sees("||")
}

// close moves past the end of the parenthesis that opened at start.
func (s *scanner) close(start int) error {
	if !s.accept(")") {
		return s.errorf(word{start: start, end: start + 1}, "the parenthesis is not closed")
	}
	s.depth--
	return s.endTerm()
}

func (s *scanner) endTerm() error {
	if s.endsTerm() {
		return nil
	}
	return s.errorf(word{start: s.pos, end: len(s.expr)},
		"unexpected %q: a term is name=value (or !=, <, <=, >, >=), | lists values, as in port=80|443, and terms are joined by and or by or", s.expr[s.pos:])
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
	// A word keeps the parentheses that it opens itself.
	for open := 0; !s.at(operators+"|") && (!s.endsTerm() || open > 0 && s.at(")")); s.pos++ {
		if s.at("(") {
			open++
		} else if s.at(")") {
			open--
		}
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
	for more := true; more; more = !s.sees("||") && s.accept("|") {
		w, err := s.word()
		if err != nil {
			return nil, err
		}
		words = append(words, w)
	}
	return words, s.endTerm()
}

func (s *scanner) errorf(at word, format string, args ...any) error {
	return &Error{Expr: s.expr, Start: at.start, End: at.end, Message: fmt.Sprintf(format, args...)}
}
