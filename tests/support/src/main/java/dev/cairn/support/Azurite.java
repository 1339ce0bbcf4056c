package dev.cairn.support;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.net.HttpURLConnection;
import java.net.URI;
import java.net.URLEncoder;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;

/** Microsoft's emulator of Blob Storage, from the PATH. It sends no telemetry. */
public final class Azurite implements Server {
  /** The only account. */
  public static final String ACCOUNT = "cairn";

  /** Its key. */
  public static final String KEY =
      Base64.getEncoder().encodeToString(S3Server.SECRET_KEY.getBytes(UTF_8));

  private final URI endpoint = URI.create("http://127.0.0.1:" + Child.freePort());
  private final Child child;

  /** Starts a server that keeps blobs in memory. */
  public Azurite() throws IOException {
    this("--inMemoryPersistence");
  }

  /** Starts a server that keeps blobs in a directory. It frees deleted ones only after minutes. */
  public Azurite(Path data) throws IOException {
    this("--location=" + data);
  }

  private Azurite(String persistence) throws IOException {
    child =
        Child.start(
                Map.of("AZURITE_ACCOUNTS", ACCOUNT + ":" + KEY),
                List.of(
                    "azurite-blob",
                    "--disableTelemetry",
                    persistence,
                    "--skipApiVersionCheck",
                    "--silent",
                    "--blobHost",
                    "127.0.0.1",
                    "--blobPort",
                    "" + endpoint.getPort()))
            .awaitText("successfully listens");
    HttpURLConnection create =
        (HttpURLConnection)
            endpoint
                .resolve("/" + ACCOUNT + "/" + BUCKET + "?restype=container&" + sasToken("cw"))
                .toURL()
                .openConnection();
    create.setRequestMethod("PUT");
    create.getInputStream().close();
  }

  /** Returns a token for the whole account, with these permissions. */
  public static String sasToken(String permissions) {
    String signed =
        String.join(
            "\n", ACCOUNT, permissions, "b", "sco", "", "2099-01-01", "", "", "2019-12-12", "");
    try {
      Mac mac = Mac.getInstance("HmacSHA256");
      mac.init(new SecretKeySpec(Base64.getDecoder().decode(KEY), "HmacSHA256"));
      return "sv=2019-12-12&ss=b&srt=sco&se=2099-01-01&sp="
          + permissions
          + "&sig="
          + URLEncoder.encode(
              Base64.getEncoder().encodeToString(mac.doFinal(signed.getBytes(UTF_8))), UTF_8);
    } catch (GeneralSecurityException e) {
      throw new IllegalStateException(e);
    }
  }

  /** Returns the string with which the SDK reaches it. */
  public String connectionString() {
    return "DefaultEndpointsProtocol=http;AccountName=%s;AccountKey=%s;BlobEndpoint=%s/%1$s"
        .formatted(ACCOUNT, KEY, endpoint);
  }

  @Override
  public URI endpoint() {
    return endpoint;
  }

  @Override
  public String uri(String prefix, URI through) {
    return "az://%s/%s?endpoint=%s/%s&account_key=%s"
        .formatted(BUCKET, prefix, through, ACCOUNT, KEY);
  }

  @Override
  public Map<String, String> environment() {
    return Map.of("AZURE_STORAGE_CONNECTION_STRING", connectionString());
  }

  @Override
  public void close() throws IOException {
    child.close();
  }
}
