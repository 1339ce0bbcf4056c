package dev.cairn.support;

import java.io.IOException;
import java.net.URI;
import java.util.Map;
import java.util.UUID;

/** An object store on loopback, with one bucket. */
public interface Server extends AutoCloseable {
  /** The bucket that exists. */
  String BUCKET = "bucket";

  /** Returns where it listens. */
  URI endpoint();

  /** Returns the URI of a prefix, reached through an endpoint that may be a {@link Wire}. */
  String uri(String prefix, URI through);

  /** Returns the URI of a prefix. */
  default String uri(String prefix) {
    return uri(prefix, endpoint());
  }

  /** Returns a new root here, or below {@code -Dcairn.test.store} if that has the same scheme. */
  default String scratchUri() {
    String own = uri("contract");
    String given = System.getProperty("cairn.test.store", "");
    String[] placeAndSettings =
        (given.startsWith(own.substring(0, 5)) ? given : own).split("(?=\\?)", 2);
    return placeAndSettings[0]
        + "/"
        + UUID.randomUUID()
        + (placeAndSettings.length > 1 ? placeAndSettings[1] : "");
  }

  /** Returns the variables with which another process reaches it by a plain URI. */
  Map<String, String> environment();

  @Override
  void close() throws IOException;
}
