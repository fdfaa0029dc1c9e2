package main

import (
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
)

// invokedAs adapts root to the name of the program's file, and returns the
// arguments to run it with. kubectl runs kubectl-juneau for "kubectl juneau", and
// kubectl_complete-juneau to complete it.
func invokedAs(root *cobra.Command, argv []string) []string {
	switch strings.TrimSuffix(filepath.Base(argv[0]), ".exe") {
	case "kubectl-juneau":
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl juneau"}
	case "kubectl_complete-juneau":
		return append([]string{cobra.ShellCompRequestCmd}, argv[1:]...)
	}
	return argv[1:]
}
