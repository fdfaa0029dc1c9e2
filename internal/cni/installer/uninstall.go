//go:build linux

package installer

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Uninstall takes the plugin out of every configuration, and removes juneau-node. It
// fails while any file of the folder names the plugin, since no Pod would start with it.
// The plugin's binary stays unless removeBinary is set: a runtime may delete a Pod
// with the chain that created it, and cannot while a plugin of that chain is missing.
func (in Installer) Uninstall(removeBinary bool) error {
	paths, err := in.files()
	if err != nil {
		return err
	}
	var errs []error
	var ours []string
	for _, path := range paths {
		temporary, _ := filepath.Match(temporaryPattern, filepath.Base(path)) // The pattern is valid.
		if name := beforeRenaming(path); temporary || strings.HasSuffix(name, standInSuffix) {
			ours = append(ours, path)
		} else if isConfiguration(name) {
			errs = append(errs, in.restore(path, paths))
		}
	}
	if err := errors.Join(append(errs, in.remove(ours...))...); err != nil {
		return err
	}
	if err := in.checkGone(); err != nil {
		return err
	}
	if err := in.remove(in.marker(), in.agentBinary()); err != nil {
		return err
	}
	if removeBinary {
		return in.remove(in.binary())
	}
	if _, err := os.Stat(in.binary()); err == nil {
		in.Log.Info("kept the binary, which deleting the running Pods may need", "path", in.binary())
	}
	return nil
}

// files returns the paths of all in ConfDir but its folders, in name order.
func (in Installer) files() (paths []string, err error) {
	entries, err := os.ReadDir(in.ConfDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		if !entry.IsDir() {
			paths = append(paths, filepath.Join(in.ConfDir, entry.Name()))
		}
	}
	return paths, nil
}

// beforeRenaming returns the path that a file had before Cilium or Multus set it
// aside. Such a file may come back, and Cilium builds its own chain from it.
func beforeRenaming(path string) string {
	return strings.TrimSuffix(strings.TrimSuffix(path, ".cilium_bak"), ".old")
}

// restore takes the plugin out of one configuration. Where that names the stand-in
// of one of the other files, as thick Multus's may, it then names that file.
func (in Installer) restore(path string, others []string) error {
	wrote, err := derive(path, path, func(data, _ []byte) ([]byte, error) {
		for _, other := range others {
			if name := filepath.Base(other); isConfiguration(name) && filepath.Ext(name) != listExtension {
				data = bytes.ReplaceAll(data, []byte("/"+standInOf(name)+`"`), []byte("/"+name+`"`))
			}
		}
		return unchainAll(data)
	})
	if err != nil {
		return fmt.Errorf("take the plugin out of %s: %w", path, err)
	}
	if wrote {
		in.Log.Info("took the plugin out of the network", "path", path)
	}
	return nil
}

// unchainAll takes the plugin out of a configuration of either form, and out of Multus's delegate in it.
func unchainAll(data []byte) ([]byte, error) {
	if !namesPlugin(data) {
		return data, nil
	}
	if typeOf(data) != "" {
		return unchainDelegate(data)
	}
	plugins, err := locate(data)
	if err != nil {
		return nil, err
	}
	for _, at := range slices.Backward(plugins) {
		plugin, err := unchainDelegate(at.in(data))
		if err != nil {
			return nil, err
		}
		data = at.replaced(data, plugin)
	}
	return unchain(data)
}

// checkGone returns an error for each file that still names the plugin or a stand-in.
func (in Installer) checkGone() error {
	paths, err := in.files()
	errs := []error{err}
	for _, path := range paths {
		// restore has reported any configuration that cannot be read.
		if data, _ := os.ReadFile(path); namesPlugin(data) || bytes.Contains(data, []byte(standInSuffix)) {
			errs = append(errs, fmt.Errorf("%s still names %s, and no Pod starts with it once the agent is gone: edit or remove that file", path, pluginType))
		}
	}
	return errors.Join(errs...)
}
