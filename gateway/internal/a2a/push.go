package a2a

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"golang.org/x/net/http/httpguts"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/webhooks"
)

const maxPushField = 4096

func (c *call) vetPush(ctx context.Context, config *a2a.PushConfig) error {
	if err := c.Admission.Webhooks.Vet(ctx, config.URL); err != nil {
		return refuse(a2a.ErrInvalidParams, "the url for push notifications: %v", err)
	}
	push := pushOf(config)
	for _, field := range []string{push.ID, push.Token, push.Scheme, push.Credentials} {
		if len(field) > maxPushField || !httpguts.ValidHeaderFieldValue(field) {
			return refuse(a2a.ErrInvalidParams, "the id, token and authentication for push notifications must each be one line of at most %d bytes", maxPushField)
		}
	}
	if push.Credentials != "" && push.Scheme == "" {
		return refuse(a2a.ErrInvalidParams, "the authentication for push notifications needs a scheme, such as Bearer")
	}
	return nil
}

// pushOf names a configuration that has no id by its address, so that a retry makes no second one.
func pushOf(config *a2a.PushConfig) records.Push {
	auth := cmp.Or(config.Auth, &a2a.PushAuthInfo{})
	return records.Push{ID: cmp.Or(config.ID, digest(config.URL)), URL: config.URL, Token: config.Token, Scheme: auth.Scheme, Credentials: auth.Credentials}
}

// configOf leaves out the credentials.
func configOf(task a2a.TaskID, push records.Push) *a2a.PushConfig {
	config := &a2a.PushConfig{TaskID: task, ID: push.ID, URL: push.URL, Token: push.Token}
	if push.Scheme != "" {
		config.Auth = &a2a.PushAuthInfo{Scheme: push.Scheme}
	}
	return config
}

func (c *call) setPush(ctx context.Context, r *records.Run, config *a2a.PushConfig) error {
	err := c.Store.Webhooks.SetPush(ctx, r.ID, pushOf(config))
	if errors.Is(err, records.ErrTooManyPushes) || errors.Is(err, records.ErrErased) {
		return refuse(a2a.ErrInvalidParams, "the task %s takes no push notification configuration: %v", r.ID, err)
	}
	c.Admission.Webhooks.Wake()
	return err
}

func (c *call) CreateTaskPushConfig(ctx context.Context, config *a2a.PushConfig) (_ *a2a.PushConfig, err error) {
	defer c.explain(&err)
	r, err := c.find(ctx, config.TaskID)
	if err == nil {
		err = c.vetPush(ctx, config)
	}
	if err == nil {
		err = c.setPush(ctx, r, config)
	}
	return configOf(config.TaskID, pushOf(config)), err
}

func (c *call) ListTaskPushConfigs(ctx context.Context, request *a2a.ListTaskPushConfigRequest) (_ *a2a.ListTaskPushConfigResponse, err error) {
	defer c.explain(&err)
	r, err := c.find(ctx, request.TaskID)
	if err != nil {
		return nil, err
	}
	pushes, err := c.Store.Webhooks.Pushes(ctx, r.ID)
	list := &a2a.ListTaskPushConfigResponse{Configs: []*a2a.PushConfig{}}
	for _, push := range pushes {
		list.Configs = append(list.Configs, configOf(request.TaskID, push))
	}
	return list, err
}

func (c *call) GetTaskPushConfig(ctx context.Context, request *a2a.GetTaskPushConfigRequest) (*a2a.PushConfig, error) {
	list, err := c.ListTaskPushConfigs(ctx, &a2a.ListTaskPushConfigRequest{TaskID: request.TaskID})
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(list.Configs, func(config *a2a.PushConfig) bool { return config.ID == request.ID }); i >= 0 {
		return list.Configs[i], nil
	}
	return nil, refuse(a2a.ErrTaskNotFound, "the task %s has no push notification configuration %.100q", request.TaskID, request.ID)
}

func (c *call) DeleteTaskPushConfig(ctx context.Context, request *a2a.DeleteTaskPushConfigRequest) (err error) {
	defer c.explain(&err)
	r, err := c.find(ctx, request.TaskID)
	if err != nil {
		return err
	}
	return c.Store.Webhooks.DeletePush(ctx, r.ID, request.ID)
}

// Notice is a push notification: the task as it now stands. It holds room until ctx ends.
func (a *Agents) Notice(ctx context.Context, run string, push records.Push) (webhooks.Notice, error) {
	task, err := a.reply(ctx, run)
	header := http.Header{"Content-Type": {"application/a2a+json"}}
	if push.Token != "" {
		// The official libraries differ on its name.
		header.Set("X-A2A-Notification-Token", push.Token)
		header.Set("A2A-Notification-Token", push.Token)
	}
	if push.Credentials != "" {
		header.Set("Authorization", push.Scheme+" "+push.Credentials)
	}
	return webhooks.Notice{URL: push.URL, Header: header, Body: a2a.StreamResponse{Event: task}}, err
}
