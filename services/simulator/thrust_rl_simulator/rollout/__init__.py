"""The stepping of environments with a policy, and the recording of the steps as fragments."""
