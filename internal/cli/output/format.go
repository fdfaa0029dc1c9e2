// Package output writes the results of commands in the formats of -o. No writer
// lets a control character from its input reach a terminal.
package output

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/internal/text/nearest"
)

// Format is a value of -o.
type Format string

// The formats. Table and Tree are for people; the others are for programs.
const (
	Table Format = "table"
	Tree  Format = "tree"
	JSON  Format = "json"
	YAML  Format = "yaml"
	CSV   Format = "csv"
	DOT   Format = "dot"
)

// AddFlag gives cmd the flag -o, --output, with shell completion. It takes only
// the given formats, and defaults to the first.
func AddFlag(cmd *cobra.Command, formats ...Format) *Format {
	f := &flag{format: formats[0], choices: text.Names(formats, func(f Format) string { return string(f) })}
	cmd.Flags().VarP(f, "output", "o", "output format: "+strings.Join(f.choices, ", "))
	// This fails only for a flag that is missing or already has completions.
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(f.choices, cobra.ShellCompDirectiveNoFileComp))
	return &f.format
}

type flag struct {
	format  Format
	choices []string
}

func (f *flag) String() string { return string(f.format) }

func (f *flag) Type() string { return "format" }

func (f *flag) Set(s string) error {
	name := strings.ToLower(s)
	if !slices.Contains(f.choices, name) {
		return nearest.Unknown("format", s, f.choices)
	}
	f.format = Format(name)
	return nil
}
