package dev.cairn.benchmarks;

import static java.util.Objects.requireNonNull;

import com.google.cloud.NoCredentials;
import com.google.cloud.storage.BlobId;
import com.google.cloud.storage.BlobInfo;
import com.google.cloud.storage.HttpStorageOptions;
import com.google.cloud.storage.Storage;
import dev.cairn.StorageManager;
import dev.cairn.StoreScope;
import dev.cairn.benchmarks.Bench.Contender;
import dev.cairn.internal.shared.Backends;
import dev.cairn.internal.task.Io;
import dev.cairn.internal.task.Workers;
import dev.cairn.spi.Backend;
import dev.cairn.spi.StoreUri;
import dev.cairn.support.Child;
import dev.cairn.support.GcsServer;
import dev.cairn.support.S3Server;
import dev.cairn.support.Server;
import dev.cairn.support.Wire;
import java.io.IOException;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;
import software.amazon.awssdk.auth.credentials.AwsBasicCredentials;
import software.amazon.awssdk.auth.credentials.StaticCredentialsProvider;
import software.amazon.awssdk.regions.Region;
import software.amazon.awssdk.services.s3.S3AsyncClient;
import software.amazon.awssdk.transfer.s3.S3TransferManager;

/** Transfers to and from servers on loopback, directly and with 30 ms added to each request. */
final class CloudCases {
  private static final String SLOW = "+30ms";

  /** Another tool's way to move a directory's files. */
  private interface Mover {
    void move(Path directory, String prefix) throws Exception;
  }

  private record Peer(String name, Mover put, Mover get) {}

  private final Bench bench;
  private final Server server;
  private final @Nullable Wire wire;
  private final String suffix;
  private final Map<String, List<Double>> costs = new TreeMap<>();

  private CloudCases(Bench bench, Server server, @Nullable Wire wire, String suffix) {
    this.suffix = suffix;
    this.bench = bench;
    this.server = server;
    this.wire = wire;
  }

  static void run(Bench bench) throws Exception {
    List<String> names = new ArrayList<>();
    for (String name : List.of("put", "get", "put-small", "get-small", "save-model")) {
      names.addAll(List.of("s3-" + name, "s3-" + name + SLOW, "gcs-" + name + SLOW));
    }
    names.addAll(List.of("s3-put-tls", "gcs-put-100MBps"));
    if (!bench.wants(names.toArray(String[]::new))) {
      return;
    }
    Path large = bench.files("large", 1, bench.scaled(1 << 30));
    Path small = bench.files("small", bench.scaled(2_000), 16 << 10);
    try (S3Server minio = S3Server.minioBinary(bench.fresh("minio"), Child.freePort());
        Wire wire = new Wire(minio.endpoint(), Duration.ofMillis(30))) {
      for (CloudCases cases :
          List.of(
              new CloudCases(bench, minio, null, ""), new CloudCases(bench, minio, wire, SLOW))) {
        cases.transfer("s3-%s", 0.9, large, cases.s5cmd());
        cases.transfer("s3-%s-small", 1.3, small, cases.s5cmd());
        cases.saveModel();
      }
    }
    if (bench.wants("s3-put-tls")) {
      try (S3Server minio =
          S3Server.minioBinary(withCertificate(bench.fresh("minio")), Child.freePort())) {
        CloudCases cases = new CloudCases(bench, minio, null, "-tls");
        cases.transfer("s3-%s", 0.9, large, cases.s5cmd());
      }
    }
    try (GcsServer gcs = new GcsServer();
        Wire wire = new Wire(gcs.endpoint(), Duration.ofMillis(30))) {
      CloudCases cases = new CloudCases(bench, gcs, wire, SLOW);
      // This server keeps objects on the heap, so the file is a quarter of the size.
      cases.transfer(
          "gcs-%s", 1.0, bench.files("large", 1, bench.scaled(256 << 20)), cases.gcsClient(1));
      cases.transfer("gcs-%s-small", 1.3, small, cases.gcsClient(bench.scaled(2_000)));
      wire.throttle(100_000_000);
      new CloudCases(bench, gcs, wire, "-100MBps")
          .transfer("gcs-%s", 0.5, large, cases.gcsClient(1));
    }
  }

  /** Gives MinIO a certificate, which the clients that this JVM makes from now on trust. */
  private static Path withCertificate(Path data) throws IOException {
    String certificate =
        Files.createDirectory(data.resolve("certs")).resolve("public.crt").toString();
    String trusted = data.resolve("trusted.p12").toString();
    Child.run(
        List.of(
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-days",
            "1",
            "-subj",
            "/CN=127.0.0.1",
            "-addext",
            "subjectAltName=IP:127.0.0.1",
            "-keyout",
            data.resolve("certs/private.key").toString(),
            "-out",
            certificate));
    Child.run(
        List.of(
            "keytool",
            "-importcert",
            "-noprompt",
            "-file",
            certificate,
            "-keystore",
            trusted,
            "-storepass",
            "benchmark"));
    System.setProperty("javax.net.ssl.trustStore", trusted);
    System.setProperty("javax.net.ssl.trustStorePassword", "benchmark");
    return data;
  }

  private URI endpoint() {
    return wire == null ? server.endpoint() : wire.endpoint();
  }

  private void empty(String prefix) throws IOException {
    try (Backend backend = Backends.open(StoreUri.parse(server.uri(prefix)))) {
      backend.delete(backend.walk("").stream().map(blob -> blob.key()).toList());
    }
    bench.fresh("out");
  }

  private Contender contender(String name, Bench.Action prepare, Bench.Trial trial) {
    return new Contender(
        name,
        () -> {
          prepare.run();
          double before = cost();
          double seconds = trial.run();
          costs.computeIfAbsent(name, any -> new ArrayList<>()).add(cost() - before);
          return seconds;
        });
  }

  /**
   * The proxy counts requests. It runs in this process, so processor time counts only without it.
   */
  private double cost() throws IOException {
    return wire == null ? ProcessorTime.withChildren() : wire.requests().size();
  }

  private double medianCost(Contender contender) {
    List<Double> all = requireNonNull(costs.get(contender.name())).stream().sorted().toList();
    return all.get(all.size() / 2);
  }

  private void compare(String name, double target, Contender ours, Contender peer)
      throws Exception {
    String pattern =
        wire == null ? "client's processor seconds %.2f / %.2f" : "requests %.0f / %.0f";
    costs.clear();
    bench.compare(
        name + suffix,
        target,
        () -> String.format(Locale.ROOT, pattern, medianCost(ours), medianCost(peer)),
        ours,
        peer);
    if (name.equals("s3-put") && wire != null && !costs.isEmpty()) {
      bench.add(
          new Result(
              "s3-put-requests",
              45,
              Map.of("requests", requireNonNull(costs.get(ours.name()))),
              ""));
    }
  }

  private void transfer(String pattern, double target, Path source, Peer peer) throws Exception {
    String put = pattern.replace("%s", "put");
    String get = pattern.replace("%s", "get");
    Path out = bench.directory().resolve("out");
    try (StorageManager storage = StorageManager.open(server.uri("ours", endpoint()))) {
      Bench.Action store =
          () -> {
            try (StoreScope scope = storage.storePath("a")) {
              scope.addAll(source).commit();
            }
          };
      Contender ourPut = contender("Cairn", () -> empty("ours"), () -> Bench.time(store));
      Contender peerPut =
          contender(
              peer.name(),
              () -> empty("peer"),
              () -> Bench.time(() -> peer.put().move(source, "peer")));
      compare(put, target, ourPut, peerPut);
      if (!suffix.isEmpty() && !suffix.equals(SLOW)) {
        return;
      }
      if (bench.wants(get + suffix) && !bench.wants(put + suffix)) {
        ourPut.trial().run();
        peerPut.trial().run();
      }
      Bench.Action clear =
          () -> {
            bench.fresh("out");
            if (!get.endsWith("small")) {
              bench.warmPageCache();
            }
          };
      compare(
          get,
          Math.max(1, target),
          contender("Cairn", clear, () -> Bench.time(() -> storage.checkpoint("a").restoreTo(out))),
          contender(peer.name(), clear, () -> Bench.time(() -> peer.get().move(out, "peer"))));
    }
  }

  private Peer s5cmd() {
    return new Peer(
        "s5cmd",
        (directory, prefix) ->
            s5cmd(directory + "/*", "s3://" + Server.BUCKET + "/" + prefix + "/"),
        (directory, prefix) ->
            s5cmd("s3://" + Server.BUCKET + "/" + prefix + "/*", directory + "/"));
  }

  private void s5cmd(String from, String to) throws IOException {
    try (Child child =
        Child.start(
            server.environment(),
            List.of(
                "s5cmd",
                "--log",
                "error",
                "--no-verify-ssl",
                "--endpoint-url",
                endpoint().toString(),
                "cp",
                from,
                to))) {
      child.expect(0);
    }
  }

  private Peer gcsClient(int files) {
    Storage client =
        HttpStorageOptions.newBuilder()
            .setHost(endpoint().toString())
            .setProjectId("none")
            .setCredentials(NoCredentials.getInstance())
            .build()
            .getService();
    List<String> names = IntStream.range(0, files).mapToObj(i -> "file-" + i).toList();
    return new Peer(
        "the SDK's createFrom and downloadTo on 16 threads",
        (directory, prefix) ->
            onThreads(
                names,
                name ->
                    client.createFrom(
                        BlobInfo.newBuilder(Server.BUCKET, prefix + "/" + name).build(),
                        directory.resolve(name),
                        Storage.BlobWriteOption.disableGzipContent())),
        (directory, prefix) ->
            onThreads(
                names,
                name ->
                    client.downloadTo(
                        BlobId.of(Server.BUCKET, prefix + "/" + name), directory.resolve(name))));
  }

  private static void onThreads(List<String> names, Io.Task<String> task) throws IOException {
    try (Workers threads = new Workers(16)) {
      threads.forEach(names, task);
    }
  }

  private void saveModel() throws Exception {
    if (!bench.wants("s3-save-model" + suffix)) {
      return;
    }
    try (Network network = new Network(bench.scaled(1_024), 0);
        StorageManager storage = StorageManager.open(server.uri("ours", endpoint()));
        S3AsyncClient client =
            S3AsyncClient.builder()
                .multipartEnabled(true)
                .endpointOverride(endpoint())
                .forcePathStyle(true)
                .region(Region.US_EAST_1)
                .credentialsProvider(
                    StaticCredentialsProvider.create(
                        AwsBasicCredentials.create(S3Server.ACCESS_KEY, S3Server.SECRET_KEY)))
                .build();
        S3TransferManager manager = S3TransferManager.builder().s3Client(client).build()) {
      Bench.Action saveThenUpload =
          () -> {
            Path file = network.saveWithDjl(bench.directory().resolve("out"));
            manager
                .uploadFile(
                    upload ->
                        upload
                            .source(file)
                            .putObjectRequest(put -> put.bucket(Server.BUCKET).key("peer/model")))
                .completionFuture()
                .join();
          };
      compare(
          "s3-save-model",
          0.7,
          contender("Cairn", () -> empty("ours"), () -> network.timeSave(storage)),
          contender(
              "Model.save + S3TransferManager",
              () -> empty("peer"),
              () -> Bench.time(saveThenUpload)));
    }
  }
}
