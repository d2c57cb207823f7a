package serving

import (
	"bufio"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
)

func TestAResponseIsReadAsNetHTTPReadsIt(t *testing.T) {
	for _, whole := range []string{
		"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2;a=b\r\n\r\n\r\nA\r\n0123456789\r\n0\r\n",
		"HTTP/1.1 200\r\ncontent-length: 5\r\n\r\nhello and more",
		"HTTP/1.0 500 Oh no\r\n\r\nto the end",
		"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n-1\r\n",
	} {
		// Cut short within its body, it must fail as well.
		for end := strings.Index(whole, "\r\n\r\n") + 4; end <= len(whole); end++ {
			message := whole[:end]
			if strings.HasSuffix(strings.TrimRight(message, "\r\n"), "9\r\n0") {
				message = whole + "\r\n" // Nothing is lost with the trailer.
			}
			theirs, err := http.ReadResponse(bufio.NewReader(strings.NewReader(message)), nil)
			if err != nil {
				t.Fatal(err)
			}
			want, wantErr := io.ReadAll(theirs.Body)
			_ = theirs.Body.Close()
			ours, err := readResponse(iotest.OneByteReader(strings.NewReader("HTTP/1.1 100 Continue\r\n\r\n" + message)))
			if err != nil {
				t.Fatal(err)
			}
			got, gotErr := io.ReadAll(ours.body)
			if ours.status != theirs.Status || (gotErr == nil) != (wantErr == nil) || string(got) != string(want) {
				t.Errorf("%q: got %s, %q, %v; want %q, %v", message, ours.status, got, gotErr, want, wantErr)
			}
		}
	}
}
