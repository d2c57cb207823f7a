package console

import (
	"reflect"
	"slices"
	"strings"

	souk "github.com/soukhq/souk/sdk/go"
)

// settingPrefix keeps a publisher's names apart from a form's own fields.
const settingPrefix = "setting."

// consentPage is about the version that the visitor's install runs or, without one, the version on offer.
type consentPage struct {
	*souk.Listing
	// Install is nil until the tenant has agreed to some version.
	Install *souk.Install
	// Offer is a version to agree to, if there is one.
	Offer *souk.Proposal
	// Fields are the install's settings, and OfferFields those that the offer adds or changes.
	Fields, OfferFields []settingField
}

type settingField struct {
	souk.Setting
	Field, Value string
}

func (v *visit) consent() (err error) {
	var p consentPage
	listing, version, _ := strings.Cut(v.listing(), "@")
	// A form that was refused is shown again for the version that it was about.
	agreeing := strings.HasSuffix(v.request.URL.Path, "/install")
	if agreeing && isName(v.field("version")) {
		version = v.field("version")
	}
	if v.invokes() {
		if p.Install, err = unlessMissing(v.api.Installed(v.ctx, listing)); err != nil {
			return err
		}
	}
	if p.Install == nil {
		if p.Offer, err = v.api.Proposal(v.ctx, strings.TrimSuffix(listing+"@"+version, "@")); err != nil {
			return err
		}
		p.Listing, p.OfferFields = &p.Offer.Listing, v.settingFields(p.Offer.Settings, nil, true)
		return v.render("consent", p.Name, p)
	}

	p.Listing, p.Fields = &p.Install.Runs, v.settingFields(p.Install.Runs.Settings, p.Install.Settings, !agreeing)
	// An install names its version without the schemas.
	if whole, err := v.api.Listing(v.ctx, p.Name+"@"+p.Version); err == nil {
		p.InputSchema, p.OutputSchema = whole.InputSchema, whole.OutputSchema
	}
	if version == "" && (p.Install.Update != nil || p.Install.State == souk.InstallRevoked) {
		version = p.Install.CatalogVersion
	}
	if version != "" && version != p.Version {
		if p.Offer, err = v.api.Proposal(v.ctx, listing+"@"+version); err != nil {
			return err
		}
		changed := slices.DeleteFunc(slices.Clone(p.Offer.Settings), func(offered souk.Setting) bool {
			return slices.ContainsFunc(p.Settings, func(s souk.Setting) bool { return reflect.DeepEqual(s, offered) })
		})
		p.OfferFields = v.settingFields(changed, p.Install.Settings, agreeing)
	}
	return v.render("consent", p.Name, p)
}

// settingFields fills in the stored values or, in the form that was sent, what was typed.
func (v *visit) settingFields(settings []souk.Setting, stored map[string]string, sent bool) (fields []settingField) {
	for _, setting := range settings {
		field := settingField{Setting: setting, Field: settingPrefix + setting.Name, Value: stored[setting.Name]}
		if sent && v.request.PostForm.Has(field.Field) {
			field.Value = v.field(field.Field)
		}
		fields = append(fields, field)
	}
	return fields
}

func (v *visit) settings() map[string]string {
	settings := map[string]string{}
	for field := range v.request.PostForm {
		if name, ok := strings.CutPrefix(field, settingPrefix); ok {
			settings[name] = strings.TrimSpace(v.field(field))
		}
	}
	return settings
}

// install agrees to the version that the page showed, whatever has been published since.
func (v *visit) install() error {
	_, err := v.api.Install(v.ctx, v.listing(), souk.InstallRequest{Version: v.field("version"), Settings: v.settings(), Pin: v.field("pin") != "", Approval: v.approval()})
	return v.afterChange(err, "installed")
}

func (v *visit) configure() error {
	_, err := v.api.ChangeInstall(v.ctx, v.listing(), souk.InstallChange{Settings: v.settings(), Approval: v.approval()})
	return v.afterChange(err, "saved")
}

func (v *visit) approval() souk.ApprovalMode { return souk.ApprovalMode(v.field("approval")) }

func (v *visit) pin() error {
	_, err := v.api.ChangeInstall(v.ctx, v.listing(), souk.InstallChange{Pin: new(v.field("version"))})
	return v.afterChange(err, "saved")
}

func (v *visit) afterChange(err error, notice string) error {
	if err != nil {
		return v.again(err, v.consent)
	}
	return v.done(root+"catalog/"+v.listing(), notice)
}

func (v *visit) uninstall() error {
	if err := v.api.Uninstall(v.ctx, v.listing()); err != nil {
		return err
	}
	return v.done(root+"installs", "uninstalled")
}

func (v *visit) confirmUninstall() error {
	install, err := v.api.Installed(v.ctx, v.listing())
	if err != nil {
		return err
	}
	return v.ask(question{
		Verb: "Uninstall", Subject: install.Listing, Back: root + "catalog/" + install.Listing,
		Effects: []string{"Every new invoke of it is refused.", "Its settings are forgotten.", "Your credentials stay, and runs that were already accepted go on."},
	})
}
