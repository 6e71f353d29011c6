"""The operations of the API. Each ``operation_id`` is part of the public interface."""
