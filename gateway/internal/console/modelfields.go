package console

func (v *visit) modelFields() error {
	fields, err := every(v.api.ModelFields(v.ctx))
	if err != nil {
		return err
	}
	return v.render("model-fields", "Model fields", fields)
}

func (v *visit) changeModelField() error {
	change := v.api.RefuseModelField
	if v.field("allow") != "" {
		change = v.api.AllowModelField
	}
	provider, field := v.field("provider"), v.field("field")
	if !isName(provider) || !isName(field) {
		return v.again(invalid("give a provider and a field"), v.modelFields)
	}
	if err := change(v.ctx, provider, field); err != nil {
		return v.again(err, v.modelFields)
	}
	return v.done(root+"model-fields", "saved")
}
