// The reply codes of AMQP 0-9-1. `src/error.rs` turns each row into a constant of `ReplyCode`.

reply_codes! {
    /// An orderly close.
    SUCCESS = 200
    /// The content could not be taken at this time.
    CONTENT_TOO_LARGE = 311
    /// A mandatory message reached no queue.
    NO_ROUTE = 312
    /// An immediate message reached no consumer.
    NO_CONSUMERS = 313
    /// An operator closed the connection, or the broker is shutting down.
    CONNECTION_FORCED = 320
    /// The virtual host's path is not valid.
    INVALID_PATH = 402
    /// The login failed, or the user lacks a permission.
    ACCESS_REFUSED = 403
    /// The queue or exchange does not exist, or its node is down.
    NOT_FOUND = 404
    /// The queue is exclusive to another connection.
    RESOURCE_LOCKED = 405
    /// A redeclare does not match, a message is too large, or a consumer timed out.
    PRECONDITION_FAILED = 406
    /// A frame could not be decoded.
    FRAME_ERROR = 501
    /// A field holds an illegal value.
    SYNTAX_ERROR = 502
    /// A method came out of order, or named an unknown exchange type.
    COMMAND_INVALID = 503
    /// A method came on a channel that is not open.
    CHANNEL_ERROR = 504
    /// A content frame came out of order.
    UNEXPECTED_FRAME = 505
    /// The broker ran out of a resource.
    RESOURCE_ERROR = 506
    /// The virtual host is missing or forbidden, or a limit is reached.
    NOT_ALLOWED = 530
    /// The broker does not implement the request.
    NOT_IMPLEMENTED = 540
    /// The broker failed, or refuses a deprecated feature.
    INTERNAL_ERROR = 541
}
