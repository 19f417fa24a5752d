"""What an admin allows an agent to do: the schema of a policy, and pure functions that evaluate it.

Start with `schema`, then `stack` for the policies that apply to one run, then `evaluation` for their verdict on a call.
"""
