// Package clickhouse keeps the history of a fleet in ClickHouse, through its HTTP interface.
// A [Sender] copies one node's records there, and [Database.Read] answers for all nodes.
//
// Its SQL runs on ClickHouse 18.16 as well as on current versions.
package clickhouse

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/juneau-top/juneau-top/internal/filter"
)

// Credentials say who asks, and which servers to trust.
type Credentials struct {
	// Without a User, the server's default user asks.
	User, Password string
	// CA holds certificates in PEM. Without it, the system's are trusted.
	CA string
}

// ReadCredentials reads the files username, password and ca.crt of a folder, such as
// a mounted Secret. Any of them may be missing, but not all.
func ReadCredentials(dir string) (c Credentials, err error) {
	for name, value := range map[string]*string{"username": &c.User, "password": &c.Password, "ca.crt": &c.CA} {
		content, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return Credentials{}, fmt.Errorf("read ClickHouse's credentials: %w", err)
		}
		*value = strings.TrimRight(string(content), "\r\n")
	}
	if c == (Credentials{}) {
		return c, fmt.Errorf("read ClickHouse's credentials: %s has no username, password or ca.crt", dir)
	}
	return c, nil
}

// Database is the history in one ClickHouse. It is safe for concurrent use.
type Database struct {
	url         *url.URL
	name        string
	credentials Credentials
	client      *http.Client
}

// Open checks a URL such as https://clickhouse.example:8443/?database=juneau, and does not connect yet.
// The database is juneau unless the URL names another. Its other parameters go to the server, as settings.
func Open(address string, credentials Credentials) (*Database, error) {
	// No error repeats the URL, which may hold a password.
	u, err := url.Parse(address)
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("that is no URL of ClickHouse's HTTP interface, such as https://clickhouse.example:8443")
	}
	parameters, err := url.ParseQuery(u.RawQuery)
	name := cmp.Or(parameters.Get("database"), "juneau")
	switch {
	case err != nil:
		return nil, errors.New("the URL's parameters are malformed: write them as ?database=juneau&max_threads=4")
	case u.User != nil || parameters.Has("user") || parameters.Has("password"):
		return nil, errors.New("the URL has a user or a password, which the list of processes would show: pass them as credentials")
	case !identifier.MatchString(name):
		return nil, fmt.Errorf("the database %q must be named with letters, digits and _", name)
	}
	// Statements name the database, since it may not exist yet.
	parameters.Del("database")
	// Otherwise an error that comes late follows a status of 200.
	parameters.Set("wait_end_of_query", "1")
	u.RawQuery, u.Fragment = parameters.Encode(), ""

	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if credentials.CA != "" {
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM([]byte(credentials.CA)) {
			return nil, errors.New("ClickHouse's CA holds no certificate in PEM")
		}
	}
	const connectTimeout = 10 * time.Second
	return &Database{url: u, name: name, credentials: credentials, client: &http.Client{
		// Idle connections of thousands of nodes would each hold one of the server's threads.
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: connectTimeout}).DialContext,
			TLSClientConfig: config, TLSHandshakeTimeout: connectTimeout, DisableKeepAlives: true,
		},
		// A redirect would turn an insert into a GET, which succeeds.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

var (
	identifier = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	// missingTable matches the exceptions UNKNOWN_TABLE and UNKNOWN_DATABASE.
	missingTable = regexp.MustCompile(`Code: (60|81)\b`)

	errNoTable = errors.New("no agent has written history there")
)

// post runs a statement, which may take gzipped rows. The caller closes the answer.
func (db *Database) post(ctx context.Context, statement string, rows []byte) (io.ReadCloser, error) {
	u, body, header := *db.url, []byte(statement), http.Header{}
	if rows != nil {
		u.RawQuery, body = u.RawQuery+"&query="+url.QueryEscape(statement), rows
		header.Set("Content-Encoding", "gzip")
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, u.String(), bytes.NewReader(body))
	if err != nil {
		return nil, db.failed(err)
	}
	req.Header = header
	if c := db.credentials; c.User+c.Password != "" {
		req.SetBasicAuth(cmp.Or(c.User, "default"), c.Password)
	}
	resp, err := db.client.Do(req)
	if err != nil {
		return nil, db.failed(errors.Unwrap(err)) // The wrapper repeats the statement.
	}
	if resp.StatusCode == http.StatusOK {
		return resp.Body, nil
	}
	defer resp.Body.Close()
	const maxMessage = 400
	message, _ := io.ReadAll(io.LimitReader(resp.Body, maxMessage))
	if missingTable.Match(message) {
		return nil, db.failed(fmt.Errorf("the table %s is missing: %w", db.table(), errNoTable))
	}
	return nil, db.failed(fmt.Errorf("%s: %s", resp.Status, filter.StoredText(strings.Join(strings.Fields(string(message)), " "))))
}

func (db *Database) failed(err error) error {
	return fmt.Errorf("ClickHouse at %s: %w", db.url.Host, err)
}

// exec runs a statement that has no result.
func (db *Database) exec(ctx context.Context, statement string, rows []byte) error {
	body, err := db.post(ctx, statement, rows)
	if err != nil {
		return err
	}
	defer body.Close()
	// A server that is no ClickHouse may well answer 200, and the rows would count as sent.
	if n, err := io.CopyN(io.Discard, body, 1); n > 0 || !errors.Is(err, io.EOF) {
		return db.failed(cmp.Or(err, errMalformed))
	}
	return nil
}

// gatherInserts returns a Database whose inserts the server gathers with those of other nodes, which
// makes far fewer parts. The URL's own async_insert stands, but an insert always waits until its rows are stored.
func (db *Database) gatherInserts() *Database {
	gathering, u, parameters := *db, *db.url, db.url.Query()
	parameters.Set("async_insert", cmp.Or(parameters.Get("async_insert"), "1"))
	parameters.Set("wait_for_async_insert", "1")
	u.RawQuery, gathering.url = parameters.Encode(), &u
	return &gathering
}

// canGather reports whether the server can gather inserts. An old one refuses a setting that it does not know.
func (db *Database) canGather(ctx context.Context) (can bool, err error) {
	err = db.query(ctx, "SELECT name FROM system.settings WHERE name = 'wait_for_async_insert'", func(f *fields) bool {
		can = f.text() == "wait_for_async_insert"
		return false
	})
	return can, err
}

// query calls each for every row of a SELECT, until it returns false.
func (db *Database) query(ctx context.Context, statement string, each func(*fields) bool) error {
	body, err := db.post(ctx, statement+" FORMAT TabSeparated", nil)
	if err != nil {
		return err
	}
	defer body.Close()
	if err := readRows(body, each); err != nil {
		return db.failed(err)
	}
	return nil
}
