"""The dashboard's pages, with a folder for each feature.

A feature has `urls` and `views`. A larger one also has `forms`, which read what was posted, and `presenters`, which
turn rows into the values that templates show. Its templates are in the folder of the same name under `templates/`.
Views only parse and present: they call the same actions as the API, and the actions check the role, write and audit.

Start with `base/tenant_view.py`, which says how a view is called. `components/` has the presenters that several
features share.
"""
