package dev.cairn.cli.internal;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import dev.cairn.support.GcsServer;
import java.io.IOException;
import java.io.InputStream;
import java.net.URLEncoder;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;

class GcsKmsKeyTest extends KmsKeyCases {
  private static GcsServer server;

  @BeforeAll
  static void start() throws IOException {
    server = new GcsServer();
  }

  @AfterAll
  static void stop() {
    server.close();
  }

  @Override
  String uri(String prefix) {
    return server.uri(prefix);
  }

  @Override
  String key() {
    return "projects/p/locations/l/keyRings/r/cryptoKeys/k";
  }

  @Override
  String keyOf(String object) throws IOException {
    String path = "/storage/v1/b/" + GcsServer.BUCKET + "/o/" + URLEncoder.encode(object, UTF_8);
    try (InputStream in = server.endpoint().resolve(path).toURL().openStream()) {
      JsonObject resource =
          JsonParser.parseString(new String(in.readAllBytes(), UTF_8)).getAsJsonObject();
      return resource.has("kmsKeyName") ? resource.get("kmsKeyName").getAsString() : "";
    }
  }

  @Override
  void encryptByDefault(boolean on) {
    server.defaultKmsKey(on ? key() : "");
  }
}
