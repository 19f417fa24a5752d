"""Who may use each route. `table` lists every route, and `test_table` tries each as every kind of caller.

Tests run in a `Home`, which is a tenant with a `Caller` for each role. `Things` makes the objects that routes name.
"""
