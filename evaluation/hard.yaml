# Model-written. Each request states every fact that its call needs, and is followed by the one right call.
# A parameter with a default may be left out where the call has that value.
- name: book_room
  description: Book a meeting room.
  parameters:
    type: object
    additionalProperties: false
    required: [room, slot, seats]
    properties:
      room: {type: string, enum: [north_hall, studio_b, roof_garden]}
      slot:
        type: object
        required: [date, start_hour, minutes]
        properties:
          date: {type: string, pattern: '^\d{4}-\d{2}-\d{2}$'}
          start_hour: {type: integer, minimum: 0, maximum: 23}
          minutes: {type: integer, minimum: 15, maximum: 240}
      seats: {type: integer, maximum: 40}
  requests:
    Book the north hall for 12 people on 3 March 2027 at 9 in the morning, for 45 minutes.:
      {room: north_hall, slot: {date: "2027-03-03", start_hour: 9, minutes: 45}, seats: 12}
    Six of us need Studio B for two hours from 3 pm on 14 June 2027.:
      {room: studio_b, slot: {date: "2027-06-14", start_hour: 15, minutes: 120}, seats: 6}
    Reserve the roof garden on 2027-08-20 at noon, half an hour, 25 seats.:
      {room: roof_garden, slot: {date: "2027-08-20", start_hour: 12, minutes: 30}, seats: 25}
    Get me Studio B with as many seats as can be booked, on 1 May 2027 at 10:00 for an hour.:
      {room: studio_b, slot: {date: "2027-05-01", start_hour: 10, minutes: 60}, seats: 40}
- name: file_ticket
  description: File a support ticket.
  parameters:
    type: object
    additionalProperties: false
    required: [severity, area, reporter]
    properties:
      severity: {type: string, enum: [S1_outage, S2_degraded, S3_cosmetic]}
      area: {type: string, enum: [billing, sign_in, mobile_app]}
      reporter:
        type: object
        required: [name, email]
        properties: {name: {type: string}, email: {type: string, pattern: '^\S+@\S+$'}}
      page_on_call: {type: boolean, default: false}
  requests:
    Ana Ruiz (ana@example.com) reports a full outage of sign-in. File it and page the on-call engineer.:
      {severity: S1_outage, area: sign_in, reporter: {name: Ana Ruiz, email: ana@example.com}, page_on_call: true}
    File a cosmetic bug in the mobile app for Li Wei, li@example.org. Page nobody.:
      {severity: S3_cosmetic, area: mobile_app, reporter: {name: Li Wei, email: li@example.org}, page_on_call: false}
    Billing is degraded, says Omar Haddad, omar@example.net. Open a ticket, without paging.:
      {severity: S2_degraded, area: billing, reporter: {name: Omar Haddad, email: omar@example.net}, page_on_call: false}
    I am Eva Berg, eva@example.com. The login page has a purely cosmetic flaw. Log that, no need to page.:
      {severity: S3_cosmetic, area: sign_in, reporter: {name: Eva Berg, email: eva@example.com}, page_on_call: false}
- name: place_order
  description: Order drinks.
  parameters:
    type: object
    additionalProperties: false
    required: [lines, pickup]
    properties:
      lines:
        type: array
        minItems: 1
        items:
          type: object
          required: [drink, size, count]
          properties:
            drink: {type: string, enum: [flat_white, green_tea, cocoa]}
            size: {type: string, enum: [S, M, L]}
            count: {type: integer, minimum: 1}
      pickup: {type: string, enum: [counter, drive_through]}
  requests:
    Order two large flat whites. I will pick them up at the counter.:
      {lines: [{drink: flat_white, size: L, count: 2}], pickup: counter}
    One small green tea and three medium cocoas please, at the drive-through.:
      {lines: [{drink: green_tea, size: S, count: 1}, {drink: cocoa, size: M, count: 3}], pickup: drive_through}
    I would like to order a medium cocoa for the drive thru.:
      {lines: [{drink: cocoa, size: M, count: 1}], pickup: drive_through}
    Order a dozen small green teas for counter pickup.:
      {lines: [{drink: green_tea, size: S, count: 12}], pickup: counter}
- name: search_logs
  description: Search the logs of a service.
  parameters:
    type: object
    additionalProperties: false
    required: [service, levels, window, limit]
    properties:
      service: {type: string}
      levels: {type: array, uniqueItems: true, items: {type: string, enum: [DEBUG, INFO, WARN, ERROR]}}
      window:
        type: object
        required: [amount, unit]
        properties: {amount: {type: integer}, unit: {type: string, enum: [m, h, d]}}
      limit: {type: integer, minimum: 1, maximum: 200}
  requests:
    Show 50 error lines of the checkout service from the last 2 hours.:
      {service: checkout, levels: [ERROR], window: {amount: 2, unit: h}, limit: 50}
    Find warnings and errors of the service mailer in the past 30 minutes, 20 at most.:
      {service: mailer, levels: [WARN, ERROR], window: {amount: 30, unit: m}, limit: 20}
    Get the debug logs of the service indexer for the last 3 days, as many lines as the search allows.:
      {service: indexer, levels: [DEBUG], window: {amount: 3, unit: d}, limit: 200}
    Search the service auth for ten warnings from the last 5 days.:
      {service: auth, levels: [WARN], window: {amount: 5, unit: d}, limit: 10}
- name: send_payment
  description: Send a payment.
  parameters:
    type: object
    additionalProperties: false
    required: [amount, payee, speed]
    properties:
      amount:
        type: object
        required: [cents, currency]
        properties: {cents: {type: integer}, currency: {type: string, enum: [usd, eur, gbp]}}
      payee:
        type: object
        required: [name, country]
        properties: {name: {type: string}, country: {type: string, pattern: '^[A-Z]{2}$'}}
      speed: {type: string, enum: [instant, next_day]}
  requests:
    Send 4500 euro cents to Jonas Weber in Germany, instantly.:
      {amount: {cents: 4500, currency: eur}, payee: {name: Jonas Weber, country: DE}, speed: instant}
    Pay Mia Clark (Canada) 12.50 US dollars. The next day is soon enough.:
      {amount: {cents: 1250, currency: usd}, payee: {name: Mia Clark, country: CA}, speed: next_day}
    Make an instant payment of 20 euros to Luc Martin, who lives in France.:
      {amount: {cents: 2000, currency: eur}, payee: {name: Luc Martin, country: FR}, speed: instant}
    Transfer 800 pence sterling to Aoi Sato, country JP, with next-day delivery.:
      {amount: {cents: 800, currency: gbp}, payee: {name: Aoi Sato, country: JP}, speed: next_day}
- name: set_schedule
  description: Set the heating schedule of a zone.
  parameters:
    type: object
    additionalProperties: false
    required: [zone, days, start, target]
    properties:
      zone: {type: string, enum: [living_room, kids_room, office]}
      days: {type: array, items: {type: string, enum: [mon, tue, wed, thu, fri, sat, sun]}}
      start: {type: string, pattern: '^\d{2}:\d{2}$'}
      target:
        type: object
        required: [degrees, scale]
        properties: {degrees: {type: number}, scale: {type: string, enum: [C, F]}}
  requests:
    Heat the office to 21 Celsius on Mondays and Thursdays from 8 am.:
      {zone: office, days: [mon, thu], start: "08:00", target: {degrees: 21, scale: C}}
    On Saturday and Sunday, set the living room to 70 Fahrenheit starting at 9:30 in the morning.:
      {zone: living_room, days: [sat, sun], start: "09:30", target: {degrees: 70, scale: F}}
    Schedule 19.5 °C for the children's room, Wednesdays at 6 pm.:
      {zone: kids_room, days: [wed], start: "18:00", target: {degrees: 19.5, scale: C}}
    Every Friday at 17:45 the living room should go to 22 degrees centigrade.:
      {zone: living_room, days: [fri], start: "17:45", target: {degrees: 22, scale: C}}
- name: deploy
  description: Deploy a version of an app.
  parameters:
    type: object
    additionalProperties: false
    required: [app, version, target, rollout]
    properties:
      app: {type: string}
      version: {type: string, pattern: '^v\d+\.\d+\.\d+$'}
      target:
        type: object
        required: [env, region]
        properties:
          env: {type: string, enum: [dev, stg, prd]}
          region: {type: string, enum: [eu-west, us-east, ap-south]}
      rollout: {type: string, enum: [all_at_once, canary, blue_green]}
  requests:
    Deploy shop 2.4.1 to production in EU West as a canary.:
      {app: shop, version: v2.4.1, target: {env: prd, region: eu-west}, rollout: canary}
    Put v1.0.9 of the app ledger on staging in US East, all at once.:
      {app: ledger, version: v1.0.9, target: {env: stg, region: us-east}, rollout: all_at_once}
    Do a blue/green deployment of the app search, version 3.0.0, to development in ap-south.:
      {app: search, version: v3.0.0, target: {env: dev, region: ap-south}, rollout: blue_green}
    Canary the app chat at v0.12.3 in prd, us-east.:
      {app: chat, version: v0.12.3, target: {env: prd, region: us-east}, rollout: canary}
- name: export_image
  description: Export an image.
  parameters:
    type: object
    additionalProperties: false
    required: [file, format, size, rotate]
    properties:
      file: {type: string}
      format: {type: string, enum: [image/png, image/jpeg, image/webp]}
      size: {type: array, minItems: 2, maxItems: 2, items: {type: integer}}
      rotate: {type: integer, enum: [0, 90, 180, 270]}
      opacity: {type: number, minimum: 0, maximum: 1, default: 1}
  requests:
    Export logo.svg as a PNG of 640 by 480, not rotated.:
      {file: logo.svg, format: image/png, size: [640, 480], rotate: 0, opacity: 1}
    Export cat.raw as JPEG, 1920x1080, turned upside down.:
      {file: cat.raw, format: image/jpeg, size: [1920, 1080], rotate: 180, opacity: 1}
    Make a WebP of map.tif, 800 wide and 600 high, rotated by 90 degrees, at 50 percent opacity.:
      {file: map.tif, format: image/webp, size: [800, 600], rotate: 90, opacity: 0.5}
    Save icon.psd as a square PNG with sides of 256, with no rotation and an opacity of 80%.:
      {file: icon.psd, format: image/png, size: [256, 256], rotate: 0, opacity: 0.8}
