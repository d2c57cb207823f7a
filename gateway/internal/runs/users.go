package runs

import (
	"context"
	"regexp"

	"github.com/soukhq/souk/gateway/internal/problem"
	souk "github.com/soukhq/souk/sdk/go"
)

var userName = regexp.MustCompile(souk.UserPattern)

// UserForm is souk.UserPattern in words.
const UserForm = "1 to 128 letters, digits and _.:@+=|-, beginning with a letter, a digit or one of _+-"

// CheckUser refuses a name that could pass for another, or for a sentence, on a page.
func CheckUser(name string) error {
	if !userName.MatchString(name) {
		return problem.New(souk.CodeInvalidRequest, "%.200q is not a user's name: use %s", name, UserForm)
	}
	return nil
}

// identify gives a request that names a user that user's id.
func (a *Admission) identify(ctx context.Context, request *Request) (err error) {
	if request.User == "" || request.UserID != "" {
		return nil
	}
	if err := CheckUser(request.User); err != nil {
		return err
	}
	request.UserID, err = a.Catalog.Store.Users.Ensure(ctx, request.Tenant, request.User)
	return err
}
