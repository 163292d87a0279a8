"""Each family's buffers, units and queues, driving the dataflows."""
