package dev.cairn.cli.internal;

import static org.assertj.core.api.Assertions.assertThat;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import dev.cairn.cli.internal.output.Terminal;
import dev.cairn.support.S3Server;
import java.io.StringWriter;
import java.util.List;
import java.util.stream.Stream;

/** Runs the command in this process. */
final class Commands {
  record Result(String out, String err) {
    List<String> lines() {
      return out.lines().toList();
    }

    List<JsonObject> objects() {
      return JsonParser.parseString(out).getAsJsonArray().asList().stream()
          .map(JsonElement::getAsJsonObject)
          .toList();
    }
  }

  private Commands() {}

  /** Returns a URI that the command takes. The SDK finds the credentials in system properties. */
  static String uriOf(S3Server server, String prefix) {
    System.setProperty("aws.accessKeyId", S3Server.ACCESS_KEY);
    System.setProperty("aws.secretAccessKey", S3Server.SECRET_KEY);
    return server.uri(prefix).replaceFirst("&access_key=.*", "");
  }

  static Result cairn(int status, Object... arguments) {
    StringWriter out = new StringWriter();
    StringWriter err = new StringWriter();
    int actual =
        CairnCommand.run(
            new Terminal(out, err, false),
            Stream.of(arguments).map(String::valueOf).toArray(String[]::new));
    assertThat(actual).as("%s%s", out, err).isEqualTo(status);
    assertThat(out.toString() + err).doesNotContain(S3Server.SECRET_KEY, "\033", "\u009b");
    return new Result(out.toString(), err.toString());
  }
}
