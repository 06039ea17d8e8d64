"""The records that the parts of the agent share. These modules do no I/O."""
