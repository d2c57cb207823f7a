package firecracker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/operations"
	"github.com/go-openapi/runtime"
	openapi "github.com/go-openapi/runtime/client"
	"github.com/go-openapi/strfmt"
)

// maxReplyBytes bounds what a hypervisor can make the host read.
const maxReplyBytes = 64 << 10

// api is the SDK's generated client, with the requests that are newer than it.
type api struct {
	*operations.Client
	runtime   *openapi.Runtime
	transport *http.Transport
}

func newAPI(dial func(context.Context) (net.Conn, error)) *api {
	transport := &http.Transport{
		DialContext:            func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxReplyBytes,
	}
	client := openapi.New("localhost", "/", []string{"http"})
	client.Transport = checkedTransport{transport}
	client.Debug = false // It would otherwise follow $DEBUG.
	return &api{operations.New(client, strfmt.Default), client, transport}
}

func (a *api) close() { a.transport.CloseIdleConnections() }

// limitSerial drops what the guest writes to its console beyond the bucket's rate.
func (a *api) limitSerial(ctx context.Context, bucket *models.TokenBucket) error {
	return a.put(ctx, "/serial", map[string]any{"rate_limiter": bucket})
}

// loadSnapshot is here because the SDK knows only the deprecated mem_file_path.
func (a *api) loadSnapshot(ctx context.Context, state, memory string, start bool) error {
	return a.put(ctx, "/snapshot/load", map[string]any{
		"snapshot_path": state,
		"mem_backend":   map[string]string{"backend_type": "File", "backend_path": memory},
		"resume_vm":     start,
	})
}

func (a *api) put(ctx context.Context, path string, body any) error {
	_, err := a.runtime.Submit(&runtime.ClientOperation{
		Context:     ctx,
		Method:      http.MethodPut,
		PathPattern: path,
		Params: runtime.ClientRequestWriterFunc(func(request runtime.ClientRequest, _ strfmt.Registry) error {
			// The client would otherwise give up after 30 seconds, whatever ctx allows.
			return errors.Join(request.SetTimeout(0), request.SetBodyParam(body))
		}),
		Reader: runtime.ClientResponseReaderFunc(func(runtime.ClientResponse, runtime.Consumer) (any, error) {
			return nil, nil //nolint:nilnil // A success has no body, and checkedTransport reports the rest.
		}),
	})
	return err
}

// checkedTransport turns every reply but 204 into an error in Firecracker's own
// words. The SDK would read a body of any size, and print it as a Go struct.
type checkedTransport struct{ next http.RoundTripper }

func (t checkedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	if err != nil || response.StatusCode == http.StatusNoContent {
		return response, err
	}
	defer response.Body.Close()
	var fault models.Error
	_ = json.NewDecoder(io.LimitReader(response.Body, maxReplyBytes)).Decode(&fault) // The status still says something.
	return nil, fmt.Errorf("firecracker answered %d: %s", response.StatusCode, fault.FaultMessage)
}
