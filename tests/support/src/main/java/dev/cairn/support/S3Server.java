package dev.cairn.support;

import static java.util.Objects.requireNonNull;

import com.github.dockerjava.api.model.ExposedPort;
import com.github.dockerjava.api.model.PortBinding;
import com.github.dockerjava.api.model.Ports;
import java.io.File;
import java.io.IOException;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Properties;
import java.util.stream.Stream;
import org.gaul.s3proxy.BlobStores;
import org.gaul.s3proxy.S3Proxy;
import org.gaul.s3proxy.auth.AuthenticationType;
import org.testcontainers.DockerClientFactory;
import org.testcontainers.containers.MinIOContainer;
import software.amazon.awssdk.auth.credentials.AwsBasicCredentials;
import software.amazon.awssdk.auth.credentials.StaticCredentialsProvider;
import software.amazon.awssdk.regions.Region;
import software.amazon.awssdk.services.s3.S3Client;

/** A real S3 server: s3proxy in this JVM, or MinIO. */
public final class S3Server implements Server {
  /** The only account. */
  public static final String ACCESS_KEY = "cairn-test";

  /** Its secret. */
  public static final String SECRET_KEY = "cairn-test-secret";

  /** The name of the only key of MinIO's KMS. */
  public static final String KMS_KEY = "cairn-test-key";

  private static final String KMS = KMS_KEY + ":" + "A".repeat(43) + "=";
  private static final String MINIO_IMAGE = "minio/minio:RELEASE.2025-01-20T14-49-07Z";

  private final URI endpoint;
  private final AutoCloseable process;

  private S3Server(int port, AutoCloseable process) {
    this("http", port, process);
  }

  private S3Server(String scheme, int port, AutoCloseable process) {
    this.endpoint = URI.create(scheme + "://127.0.0.1:" + port);
    this.process = process;
    try (S3Client client = client()) {
      if (client.listBuckets().buckets().isEmpty()) {
        client.createBucket(create -> create.bucket(BUCKET));
      }
    }
  }

  /** Starts s3proxy, which keeps objects on the heap. */
  public static S3Server s3proxy() throws Exception {
    S3Proxy proxy =
        S3Proxy.builder()
            .blobStore(BlobStores.create("transient", new Properties()))
            .endpoint(URI.create("http://127.0.0.1:0"))
            .awsAuthentication(AuthenticationType.AWS_V4, ACCESS_KEY, SECRET_KEY)
            .stopTimeout(0)
            .build();
    proxy.start();
    return new S3Server(proxy.getPort(), proxy::stop);
  }

  /** Starts MinIO in Docker if that runs, or else from the PATH. Empty if there is neither. */
  public static Optional<S3Server> minio(Path data) throws IOException {
    boolean hasDocker =
        System.getenv("DOCKER_HOST") != null || Files.exists(Path.of("/var/run/docker.sock"));
    if (hasDocker && DockerClientFactory.instance().isDockerAvailable()) {
      MinIOContainer container =
          new MinIOContainer(MINIO_IMAGE)
              .withUserName(ACCESS_KEY)
              .withPassword(SECRET_KEY)
              .withEnv("MINIO_UPDATE", "off")
              .withEnv("MINIO_KMS_SECRET_KEY", KMS)
              .withExposedPorts(9000)
              .withCreateContainerCmdModifier(
                  create ->
                      requireNonNull(create.getHostConfig())
                          .withPortBindings(
                              new PortBinding(
                                  Ports.Binding.bindIp("127.0.0.1"), new ExposedPort(9000))));
      container.start();
      return Optional.of(new S3Server(container.getMappedPort(9000), container));
    }
    boolean onPath =
        Stream.of(System.getenv("PATH").split(File.pathSeparator))
            .anyMatch(directory -> Files.isExecutable(Path.of(directory, "minio")));
    return onPath ? Optional.of(minioBinary(data, Child.freePort())) : Optional.empty();
  }

  /**
   * Starts the {@code minio} on the PATH, over data that an earlier one may have left. It speaks
   * TLS if that directory has {@code certs/public.crt} and {@code certs/private.key}.
   */
  public static S3Server minioBinary(Path data, int port) throws IOException {
    Child child =
        Child.start(
            Map.of(
                "MINIO_ROOT_USER",
                ACCESS_KEY,
                "MINIO_ROOT_PASSWORD",
                SECRET_KEY,
                "MINIO_UPDATE",
                "off",
                "MINIO_KMS_SECRET_KEY",
                KMS,
                "MINIO_BROWSER",
                "off"),
            List.of(
                "minio",
                "--config-dir",
                data.resolve("config").toString(),
                "--certs-dir",
                data.resolve("certs").toString(),
                "server",
                "--address",
                "127.0.0.1:" + port,
                data.resolve("data").toString()));
    return new S3Server(
        Files.exists(data.resolve("certs/public.crt")) ? "https" : "http",
        port,
        child.awaitText("API:"));
  }

  /** Returns a client of the caller's own. */
  public S3Client client() {
    return S3Client.builder()
        .endpointOverride(endpoint)
        .forcePathStyle(true)
        .region(Region.US_EAST_1)
        .credentialsProvider(
            StaticCredentialsProvider.create(AwsBasicCredentials.create(ACCESS_KEY, SECRET_KEY)))
        .build();
  }

  @Override
  public URI endpoint() {
    return endpoint;
  }

  @Override
  public String uri(String prefix, URI through) {
    return "s3://%s/%s?endpoint=%s&region=us-east-1&access_key=%s&secret_key=%s"
        .formatted(BUCKET, prefix, through, ACCESS_KEY, SECRET_KEY);
  }

  @Override
  public Map<String, String> environment() {
    return Map.of(
        "AWS_ENDPOINT_URL",
        endpoint.toString(),
        "AWS_REGION",
        "us-east-1",
        "AWS_ACCESS_KEY_ID",
        ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY",
        SECRET_KEY);
  }

  @Override
  public void close() throws IOException {
    try {
      process.close();
    } catch (Exception e) {
      throw new IOException(e);
    }
  }
}
