package a2a

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/runs"
)

const (
	// listedRuns is how many of the newest runs a list is made from: the protocol orders by last change, which no index does.
	listedRuns           = 1000
	defaultPage, maxPage = 50, 100
	// pageBytes of artifacts end a page early.
	pageBytes = 8 << 20
)

type listed struct {
	run  *records.Run
	wait *records.Wait
	// place orders it, and is the token of the page that follows it.
	place string
}

func (c *call) ListTasks(ctx context.Context, request *a2a.ListTasksRequest) (_ *a2a.ListTasksResponse, err error) {
	defer c.explain(&err)
	if request.PageSize < 0 || request.PageSize > maxPage {
		return nil, refuse(a2a.ErrInvalidParams, "pageSize must be from 1 to %d", maxPage)
	}
	found, err := c.matching(ctx, request)
	if err != nil {
		return nil, err
	}
	page := &a2a.ListTasksResponse{Tasks: []*a2a.Task{}, TotalSize: len(found), PageSize: cmp.Or(request.PageSize, defaultPage)}
	if request.PageToken != "" {
		found = slices.DeleteFunc(found, func(l listed) bool { return l.place >= request.PageToken })
	}
	var size int64
	for i, l := range found {
		if i == page.PageSize || size >= pageBytes {
			found, page.NextPageToken = found[:i], found[i-1].place
			break
		}
		if request.IncludeArtifacts {
			more, err := c.weigh(ctx, l.run)
			if size += more; err != nil {
				return nil, err
			}
		}
	}
	release, err := c.Room.Reserve(ctx, c.Account, size)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, release)
	for _, l := range found {
		v := new(view)
		if request.IncludeArtifacts {
			v, err = c.read(ctx, l.run)
		} else {
			v.Task, err = c.outline(ctx, l.run, l.wait)
		}
		if err != nil {
			return nil, err
		}
		page.Tasks = append(page.Tasks, v.Task)
	}
	return page, nil
}

// matching has the last changed first.
func (c *call) matching(ctx context.Context, request *a2a.ListTasksRequest) (found []listed, err error) {
	filter := records.RunFilter{Tenant: c.Account, Listing: c.Listing, Session: request.ContextID}
	if filter.Session != "" && runs.CheckSessionName(filter.Session) != nil {
		return nil, nil
	}
	if filter.UserID, err = c.Store.Users.Find(ctx, c.Account, c.User); err != nil {
		return nil, err
	}
	newest, err := c.Store.Runs.List(ctx, filter, records.Paging{Limit: listedRuns})
	if err != nil {
		return nil, err
	}
	for i := range newest.Items {
		r := &newest.Items[i]
		wait, err := c.awaited(ctx, r)
		if err != nil {
			return nil, err
		}
		status, since := stateOf(r, wait), request.StatusTimestampAfter
		if cmp.Or(request.Status, status.State) == status.State && (since == nil || !status.Timestamp.Before(*since)) {
			found = append(found, listed{r, wait, fmt.Sprintf("%016x-%s", status.Timestamp.UnixMicro(), r.ID)})
		}
	}
	slices.SortFunc(found, func(a, b listed) int { return cmp.Compare(b.place, a.place) })
	return found, nil
}
