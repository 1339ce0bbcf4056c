package dev.cairn.cli.internal;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import dev.cairn.Ranks;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.cli.internal.output.JsonText;
import dev.cairn.internal.handover.Staging;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import picocli.CommandLine.Command;

/**
 * Most of a start goes into loading classes, above all those of the S3 client. The launchers run
 * this once, and have the JVM archive what it has loaded.
 */
@Command(name = "rehearse", hidden = true, description = "Loads the classes of a usual start.")
final class Rehearse extends Subcommand {
  private static final String LOOPBACK = "127.0.0.1";

  @Override
  public Integer call() throws IOException {
    try (Staging staging = Staging.open();
        StorageManager storage = openOrCreate(staging.path().toString());
        Run run = Run.builder(storage, "rehearsal").ranks(Ranks.single()).build()) {
      run.save(1, draft -> draft.write("state", new byte[1]));
      run.resume(found -> found.readAllBytes("state"));
      StorageMetadata saved = storage.list().get(0);
      terminal().out().println(JsonText.of(false, out -> JsonText.metadata(out, saved)));
    }
    HttpServer server =
        HttpServer.create(new InetSocketAddress(InetAddress.getAllByName(LOOPBACK)[0], 0), 0);
    server.createContext("/", Rehearse::answerAsEmptyBucket);
    server.start();
    String port = String.valueOf(server.getAddress().getPort());
    // These come before a proxy that the environment names.
    System.setProperty("http.proxyHost", LOOPBACK);
    System.setProperty("http.proxyPort", port);
    String uri = "s3://bucket/none?region=us-east-1&access_key=none&secret_key=none&endpoint=";
    try (StorageManager storage = openOrCreate(uri + "http://" + LOOPBACK + ":" + port)) {
      Run.builder(storage, "rehearsal").ranks(Ranks.single()).build().close();
    } catch (IOException expected) {
      // The bucket forgets the run's claim. By then the classes are loaded.
    } finally {
      server.stop(0);
    }
    return 0;
  }

  private static void answerAsEmptyBucket(HttpExchange exchange) throws IOException {
    try (exchange) {
      exchange.getRequestBody().readAllBytes();
      if (exchange.getRequestURI().toString().contains("list-type")) {
        exchange.sendResponseHeaders(200, 0);
        exchange.getResponseBody().write("<ListBucketResult/>".getBytes(UTF_8));
      } else {
        exchange.sendResponseHeaders(exchange.getRequestMethod().equals("PUT") ? 200 : 404, -1);
      }
    }
  }
}
