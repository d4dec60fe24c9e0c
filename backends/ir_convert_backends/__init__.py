"""The backends that ship with irconv. Each registers as a third party's would."""
