# An endpoint is a URL, or a map with a url and the same keys.
# To copy what passes through an exchange: amqp://localhost?exchange=events&subscribe_mode=true
from: amqp://localhost?queue=inbox&prefetch_count=200
to:
  url: amqp://localhost
  queue: archive
drain: true
