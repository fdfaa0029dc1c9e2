package frame

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/prompt"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

const (
	// glance is how much is shown where the user has named no length, and how far to either side of a single time.
	glance = 15 * time.Minute
	// live is what the prompt takes for no period.
	live = "live"
)

// Period implements view.Console.
func (f *Frame) Period() client.Period { return f.period }

// wholeMinutes gives a period both its ends, and widens it to the minutes by which flows are
// kept. So every view shows the same time. A zero period stays zero.
func wholeMinutes(p client.Period, now time.Time) client.Period {
	if p.Since.IsZero() && p.Until.IsZero() {
		return p
	}
	if p.Until.IsZero() || p.Until.After(now) {
		p.Until = now
	}
	if p.Since.IsZero() || !p.Since.Before(p.Until) {
		p.Since = p.Until.Add(-glance)
	}
	return client.Period{Since: p.Since.Truncate(time.Minute), Until: p.Until.Add(time.Minute - 1).Truncate(time.Minute)}
}

// parsePeriod reads "live", a duration, a time to look around, or "SINCE to UNTIL".
func parsePeriod(input string, now time.Time) (client.Period, error) {
	input = strings.Join(strings.Fields(input), " ")
	if input == "" || input == live {
		return client.Period{}, nil
	}
	since, until, ranged := strings.Cut(input, " to ")
	if until == "now" {
		until = ""
	}
	p, err := client.ParsePeriod(since, until, now)
	switch {
	case err != nil:
		return p, err
	case p.Since.Before(time.Unix(0, 0)):
		return p, fmt.Errorf("%s is too long ago", since)
	case p.Since.After(now):
		return p, fmt.Errorf("%s has not come yet", since)
	case !ranged && strings.Contains(since, ":"):
		p = client.Period{Since: p.Since.Add(-glance), Until: p.Since.Add(glance)}
	case !ranged && strings.Contains(since, "-"):
		p.Until = p.Since.AddDate(0, 0, 1)
	}
	return wholeMinutes(p, now), nil
}

// spell writes a period of whole minutes in few cells, such as "03:00–03:30", with the dates that are not today's.
func spell(p client.Period, now time.Time) string {
	write := func(t, day time.Time) string {
		if t = t.Local(); t.Format(time.DateOnly) == day.Local().Format(time.DateOnly) {
			return t.Format("15:04")
		}
		return t.Format("Jan 2 15:04")
	}
	return write(p.Since, now) + "–" + write(p.Until, p.Since)
}

// timeKeys returns the keys that go back in time. A recording has its own.
func (f *Frame) timeKeys() []keys.Binding {
	if f.player() != nil && !view.InPast(f) {
		return nil
	}
	past := f.inPast()
	pick, earlier := keys.Bind("T", "", "pick a time, or live", f.openPeriod), keys.Bind("<", "", "the period before", f.earlier).Minor()
	if f.top().timed && len(f.stack) == 1 {
		pick.Hint, pick.Spare = "time", !past
	}
	if past {
		earlier.Hint = "earlier"
	}
	return []keys.Binding{
		pick, earlier.If(f.top().timed),
		keys.Bind(">", "later", "the period after, then live", f.later).If(past).Minor(),
		keys.Bind("i", "", "what the history lacks", f.openCoverage).If(past && f.top().answer.known),
	}
}

// openPeriod asks for the time to show.
func (f *Frame) openPeriod() {
	const examples = "1h, 03:00, 02:50 to 03:10, or live"
	complete := func(input string) (choices []prompt.Choice) {
		for _, preset := range []string{"15m", "1h", "6h", "24h", "7d", live} {
			if strings.HasPrefix(preset, input) {
				choices = append(choices, prompt.Choice{Label: preset, Input: preset})
			}
		}
		return choices
	}
	b := &bar{sign: "time: ", hint: examples, prompt: prompt.New("", complete), cancel: func() {}}
	b.typed = func(input string) error {
		// What is half typed is no error yet.
		b.hint = examples
		if p, err := parsePeriod(input, f.Now()); err == nil && !p.Until.IsZero() {
			b.hint = "enter shows " + spell(p, f.Now())
		}
		return nil
	}
	b.accept = func(input string) error {
		p, err := parsePeriod(input, f.Now())
		if err != nil {
			return err
		}
		return f.setPeriod(p)
	}
	f.bar = b
}

func (f *Frame) earlier() {
	p := client.Period{Until: f.Now()}
	if view.InPast(f) {
		p = client.Period{Since: f.period.Since.Add(f.period.Since.Sub(f.period.Until)), Until: f.period.Since}
	}
	_ = f.setPeriod(wholeMinutes(p, f.Now())) // Only going live can fail.
}

// later keeps the period's length as it reaches the present, and from there goes live.
func (f *Frame) later() {
	var p client.Period
	if length := f.period.Until.Sub(f.period.Since); f.period.Until.Before(f.Now().Truncate(time.Minute)) {
		p.Until = wholeMinutes(client.Period{Until: f.period.Until.Add(length)}, f.Now()).Until
		p.Since = p.Until.Add(-length)
	}
	if err := f.setPeriod(p); err != nil {
		f.Fail(err)
	}
}

// setPeriod starts the views that have a past afresh on a period, and shows one of them.
func (f *Frame) setPeriod(p client.Period) error {
	if p.Until.IsZero() && len(f.cluster.nodes) == 0 {
		return errors.New("only the past can be shown, since the console reaches no agent")
	}
	if p.Until.IsZero() && !view.InPast(f) {
		return nil
	}
	f.period = p
	hasPast := func(tab view.Tab) bool { return tab.Past }
	tab := f.stack[0].tab
	if !hasPast(f.config.Tabs[tab]) && view.InPast(f) {
		tab = slices.IndexFunc(f.config.Tabs, hasPast)
	}
	f.renew(tab, hasPast)
	return nil
}
