// Package clickhouse starts real ClickHouse engines on loopback, for tests.
package clickhouse

import (
	"context"
	_ "embed"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Engine is a build of ClickHouse.
type Engine string

const (
	// Debian is Debian's clickhouse-server. Its default user has no password, and may do anything.
	Debian Engine = "debian"
	// Chdb is the npm package chdb, in the folder that $JUNEAU_CHDB names. It has no users.
	Chdb Engine = "chdb"
)

// The other users of [Debian], who share a password. Reader has readonly=1.
const (
	Writer   = "writer"
	Reader   = "reader"
	Password = "open sesame"
)

//go:embed chdb.js
var chdbFront string

// Server is an engine with a folder and a port of its own.
type Server struct {
	URL string

	tb      testing.TB
	dir     string
	command []string
	running *exec.Cmd
}

// Installed reports whether the engine can be started.
func (e Engine) Installed() bool {
	_, err := os.Stat(e.path())
	return err == nil
}

func (e Engine) path() string {
	if e == Chdb {
		return filepath.Join(os.Getenv("JUNEAU_CHDB"), "node_modules", "chdb")
	}
	return "/usr/sbin/clickhouse-server"
}

// Start runs an engine until the test ends. It skips the test if the engine is not installed, or fails it in CI.
func Start(tb testing.TB, engine Engine) *Server {
	tb.Helper()
	if !engine.Installed() {
		const why = "needs ClickHouse: apt-get install clickhouse-server, and make chdb"
		if os.Getenv("CI") != "" {
			tb.Fatal(why)
		}
		tb.Skip(why)
	}
	address := reserve(tb)
	_, port, _ := net.SplitHostPort(address)
	s := &Server{URL: "http://" + address, tb: tb, dir: tb.TempDir()}
	if engine == Chdb {
		s.write("chdb.js", chdbFront)
		s.command = []string{"env", "NODE_PATH=" + filepath.Dir(engine.path()), "node", "chdb.js", filepath.Join(s.dir, "data"), port}
	} else {
		s.configure(port)
		s.command = []string{engine.path(), "--config-file=config.xml"}
	}
	tb.Cleanup(s.Kill)
	s.Restart()
	return s
}

// reserve returns a loopback address on which a server may listen, and whose port the kernel gives to
// nobody else until the test ends. A connection that outlives its listener holds the port.
func reserve(tb testing.TB) string {
	tb.Helper()
	listener, err := new(net.ListenConfig).Listen(tb.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	defer listener.Close()
	hold := func(conn net.Conn, err error) {
		if err != nil {
			tb.Fatal(err)
		}
		tb.Cleanup(func() { _ = conn.Close() })
	}
	hold(new(net.Dialer).DialContext(tb.Context(), "tcp", listener.Addr().String()))
	hold(listener.Accept())
	return listener.Addr().String()
}

func (s *Server) configure(port string) {
	s.write("config.xml", fmt.Sprintf(`<yandex>
		<logger><level>warning</level><console>1</console></logger>
		<listen_host>127.0.0.1</listen_host><http_port>%s</http_port>
		<path>%s/</path><users_config>users.xml</users_config>
		<mark_cache_size>268435456</mark_cache_size><timezone>UTC</timezone>
	</yandex>`, port, s.dir))
	user := func(name, password, profile string) string {
		return fmt.Sprintf(`<%s><password>%s</password><profile>%s</profile><quota>default</quota>
			<networks><ip>127.0.0.1</ip></networks></%[1]s>`, name, password, profile)
	}
	s.write("users.xml", `<yandex><quotas><default/></quotas>
		<profiles><default/><readonly><readonly>1</readonly></readonly></profiles>
		<users>`+user("default", "", "default")+user(Writer, Password, "default")+user(Reader, Password, "readonly")+`</users></yandex>`)
}

func (s *Server) write(name, content string) {
	if err := os.WriteFile(filepath.Join(s.dir, name), []byte(content), 0o600); err != nil {
		s.tb.Fatal(err)
	}
}

// Kill ends the server as a crash would. Its data stays.
func (s *Server) Kill() {
	if s.running != nil {
		_ = s.running.Process.Kill()
		_ = s.running.Wait()
		s.running = nil
	}
}

// Restart kills the server if it runs, starts it on the same port, and waits until it answers.
func (s *Server) Restart() {
	s.tb.Helper()
	s.Kill()
	var output strings.Builder
	cmd := exec.CommandContext(context.WithoutCancel(s.tb.Context()), s.command[0], s.command[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.dir, &output, &output
	if err := cmd.Start(); err != nil {
		s.tb.Fatal(err)
	}
	s.running = cmd
	if wait.PollUntilContextTimeout(s.tb.Context(), 20*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		_, err := s.query(ctx, "SELECT 1")
		return err == nil, nil
	}) != nil {
		s.Kill()
		s.tb.Fatalf("ClickHouse did not start:\n%s", &output)
	}
}

// Query runs a statement as the default user, and returns its result as TabSeparated.
func (s *Server) Query(statement string) string {
	s.tb.Helper()
	result, err := s.query(s.tb.Context(), statement)
	if err != nil {
		s.tb.Fatalf("%s: %v", statement, err)
	}
	return result
}

// Number runs a statement whose result is one number.
func (s *Server) Number(statement string) int {
	s.tb.Helper()
	n, err := strconv.Atoi(s.Query(statement))
	if err != nil {
		s.tb.Fatalf("%s: %v", statement, err)
	}
	return n
}

func (s *Server) query(ctx context.Context, statement string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.URL, strings.NewReader(statement))
	if err != nil {
		return "", err
	}
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s", resp.Status, body)
	}
	return strings.TrimSuffix(string(body), "\n"), err
}
